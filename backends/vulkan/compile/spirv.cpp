#include "vulkan/compile/spirv.hpp"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <initializer_list>
#include <map>
#include <set>
#include <string_view>
#include <utility>

namespace kiln::detail::vulkan {
namespace {

// The numbers of the SPIR-V specification. glslang's header for them changes its name between versions.
enum Opcode : std::uint32_t {
  op_extension = 10,
  op_ext_inst = 12,
  op_execution_mode = 16,
  op_capability = 17,
  op_type_void = 19,
  op_type_int = 21,
  op_type_float = 22,
  op_constant_true = 41,
  op_constant_false = 42,
  op_constant = 43,
  op_decorate = 71,
  op_f_add = 129,
  op_f_sub = 131,
  op_f_mul = 133,
  op_f_div = 136,
  op_type_matrix_khr = 4456,
  op_matrix_load_khr = 4457,
  op_matrix_store_khr = 4458,
  op_matrix_mul_add_khr = 4459,
  op_type_matrix_nv = 5358,
  op_matrix_load_nv = 5359,
  op_matrix_store_nv = 5360,
  op_matrix_mul_add_nv = 5361,
};
constexpr std::uint32_t no_contraction = 42;
constexpr std::uint32_t glsl_fma = 50;
constexpr std::uint32_t matrix_capability_nv = 5357;
constexpr std::uint32_t matrix_capability_khr = 6022;
constexpr std::uint32_t bf16_capability = 5116;
constexpr std::uint32_t bf16_matrix_capability = 5118;
constexpr std::uint32_t bf16_encoding = 0;
constexpr std::uint32_t subgroup_scope = 3;
constexpr std::size_t header_words = 5;
/// The word of the header that is greater than every id.
constexpr std::size_t id_bound = 3;

struct Request {
  std::uint32_t capability;
  std::uint32_t mode;
};

Request request_for(FloatControl::Kind kind) {
  switch (kind) {
    case FloatControl::Kind::keep_specials: return {4466, 4461};
    case FloatControl::Kind::keep_subnormals: return {4464, 4459};
    case FloatControl::Kind::round_to_even: break;
  }
  return {4467, 4462};
}

std::uint32_t opcode_at(const Spirv& module, std::size_t position) { return module[position] & 0xFFFFU; }
std::size_t next_after(const Spirv& module, std::size_t position) {
  return position + (module[position] >> 16);
}

std::size_t find_first(const Spirv& module, std::initializer_list<Opcode> opcodes) {
  std::size_t position = header_words;
  while (std::ranges::count(opcodes, opcode_at(module, position)) == 0)
    position = next_after(module, position);
  return position;
}

void append(Spirv& words, std::uint32_t opcode, const Spirv& operands) {
  words.push_back(static_cast<std::uint32_t>(operands.size() + 1) << 16 | opcode);
  words.insert(words.end(), operands.begin(), operands.end());
}

void insert(Spirv& module, std::size_t position, const Spirv& words) {
  module.insert(module.begin() + static_cast<std::ptrdiff_t>(position), words.begin(), words.end());
}

Spirv words_of(std::string_view text) {
  Spirv words(text.size() / sizeof(std::uint32_t) + 1);
  std::memcpy(words.data(), text.data(), text.size());
  return words;
}

}  // namespace

void request_float_controls(Spirv& module, std::span<const FloatControl> controls) {
  // Every compute shader has one mode already, the size of its workgroups.
  const std::size_t first_mode = find_first(module, {op_execution_mode});
  const std::uint32_t entry_point = module[first_mode + 1];
  Spirv modes;
  Spirv capabilities;
  std::set<std::uint32_t> declared;
  for (const FloatControl& control : controls) {
    const auto [capability, mode] = request_for(control.kind);
    append(modes, op_execution_mode, {entry_point, mode, static_cast<std::uint32_t>(control.bits)});
    if (declared.insert(capability).second) append(capabilities, op_capability, {capability});
  }
  insert(module, first_mode, modes);
  insert(module, header_words, capabilities);
}

void forbid_contraction(Spirv& module) {
  std::set<std::uint32_t> decorated;
  Spirv decorations;
  for (std::size_t position = header_words; position < module.size();
       position = next_after(module, position)) {
    const std::uint32_t opcode = opcode_at(module, position);
    if (opcode == op_decorate && module[position + 2] == no_contraction)
      decorated.insert(module[position + 1]);
    const bool rounds = opcode == op_f_add || opcode == op_f_sub || opcode == op_f_mul ||
                        opcode == op_f_div || (opcode == op_ext_inst && module[position + 4] == glsl_fma);
    if (rounds && !decorated.contains(module[position + 2])) {
      append(decorations, op_decorate, {module[position + 2], no_contraction});
    }
  }
  insert(module, find_first(module, {op_decorate, op_type_void}), decorations);
}

void make_matrices_khr(Spirv& module) {
  Spirv result(module.begin(), module.begin() + header_words);
  // The ids of the new constants 0 to 3 start here.
  const std::uint32_t zero = std::exchange(result[id_bound], result[id_bound] + subgroup_scope + 1);
  std::map<std::uint32_t, std::uint32_t> constants;
  // KHR's layout comes before the stride, and is a number where NV's is a bool.
  const auto move_layout = [&](std::uint32_t& stride, std::uint32_t& layout) {
    layout = std::exchange(stride, zero + constants.at(layout));
  };

  for (std::size_t position = header_words; position < module.size();
       position = next_after(module, position)) {
    std::uint32_t opcode = opcode_at(module, position);
    Spirv operands(module.data() + position + 1, module.data() + next_after(module, position));
    switch (opcode) {
      case op_capability:
        if (operands[0] == matrix_capability_nv) operands[0] = matrix_capability_khr;
        break;
      case op_extension:
        if (operands == words_of("SPV_NV_cooperative_matrix"))
          operands = words_of("SPV_KHR_cooperative_matrix");
        break;
      case op_constant_true:
      case op_constant_false: constants[operands[1]] = opcode == op_constant_true ? 1 : 0; break;
      case op_constant: constants[operands[1]] = operands[2]; break;
      case op_type_matrix_nv:
        opcode = op_type_matrix_khr;
        operands.push_back(zero + constants.at(operands[2]) - 1);
        operands[2] = zero + subgroup_scope;
        break;
      case op_matrix_load_nv:
        opcode = op_matrix_load_khr;
        move_layout(operands[3], operands[4]);
        break;
      case op_matrix_store_nv:
        opcode = op_matrix_store_khr;
        move_layout(operands[2], operands[3]);
        break;
      case op_matrix_mul_add_nv: opcode = op_matrix_mul_add_khr; break;
      default: break;
    }
    append(result, opcode, operands);
    if (opcode != op_type_int || operands[1] != 32 || operands[2] != 0) continue;
    for (std::uint32_t value = 0; value <= subgroup_scope; ++value)
      append(result, op_constant, {operands[0], zero + value, value});
  }
  module = std::move(result);
}

void make_halves_bf16(Spirv& module) {
  std::size_t type = header_words;
  while (opcode_at(module, type) != op_type_float || module[type + 2] != 16) type = next_after(module, type);
  insert(module, next_after(module, type), {bf16_encoding});
  module[type] += 1U << 16;

  Spirv declarations;
  append(declarations, op_capability, {bf16_capability});
  append(declarations, op_capability, {bf16_matrix_capability});
  append(declarations, op_extension, words_of("SPV_KHR_bfloat16"));
  insert(module, find_first(module, {op_extension}), declarations);
}

}  // namespace kiln::detail::vulkan
