#include "vulkan/spirv.hpp"

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <set>

namespace kiln::detail::vulkan {
namespace {

// The numbers of the SPIR-V specification. glslang's header for them changes its name between versions.
enum Opcode : std::uint32_t {
  op_ext_inst = 12,
  op_execution_mode = 16,
  op_capability = 17,
  op_type_void = 19,
  op_decorate = 71,
  op_f_add = 129,
  op_f_sub = 131,
  op_f_mul = 133,
  op_f_div = 136,
};
constexpr std::uint32_t no_contraction = 42;
constexpr std::uint32_t glsl_fma = 50;
constexpr std::size_t header_words = 5;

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

void append(Spirv& words, Opcode opcode, std::initializer_list<std::uint32_t> operands) {
  words.push_back(static_cast<std::uint32_t>(operands.size() + 1) << 16 | opcode);
  words.insert(words.end(), operands);
}

void insert(Spirv& module, std::size_t position, const Spirv& words) {
  module.insert(module.begin() + static_cast<std::ptrdiff_t>(position), words.begin(), words.end());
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

}  // namespace kiln::detail::vulkan
