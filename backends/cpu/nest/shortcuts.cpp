#include "cpu/nest/shortcuts.hpp"

#include <algorithm>

namespace kiln::detail::cpu {
namespace {

using Instruction = ir::Nest::Instruction;
using Kind = Instruction::Kind;

/// Whether the nest stores one value at each point, and has no tables.
bool is_plain(const ir::Nest& nest) { return !nest.reduces && !nest.has_tables && nest.outputs.size() == 1; }

std::ptrdiff_t readings_of(const ir::Nest& nest, int value) {
  std::ptrdiff_t count = 0;
  for (const Instruction& instruction : nest.body) count += std::ranges::count(instruction.operands, value);
  return count;
}

}  // namespace

bool is_plain_copy(const ir::Nest& nest) {
  return is_plain(nest) && nest.body.size() == 1 && nest.inputs.size() == 1 && !nest.inputs[0].is_index &&
         nest.inputs[0].dtype == nest.outputs[0].dtype;
}

// A value may be outside a byte, so only a function that commutes with wrapping may read any.
bool has_only_bytes(const Kernels& kernels, const ir::Nest& nest) {
  const auto is_byte = [&](int value) { return ir::is_representable(nest, value, DType::u8); };
  const auto suits = [&](const Instruction& instruction) {
    if (instruction.kind == Kind::input) return nest.inputs[instruction.immediate].dtype == DType::u8;
    if (instruction.kind == Kind::convert) return instruction.dtype == DType::u8;
    if (instruction.dtype != DType::i32) return false;
    if (instruction.kind != Kind::apply) return true;
    const ir::Fn fn = instruction.fn;
    const bool wraps = !ir::selects(fn) && fn != ir::Fn::shift_left && fn != ir::Fn::shift_right;
    return kernels.function(fn).map[DType::u8] != nullptr &&
           (wraps || (is_byte(instruction.operands[0]) && is_byte(instruction.operands[1])));
  };
  return is_plain(nest) && nest.outputs[0].dtype == DType::u8 && std::ranges::all_of(nest.body, suits);
}

bool is_left_to_store(const ir::Nest& nest, int value) {
  const Instruction& own = nest.body[value];
  if (own.kind != Kind::convert || !is_half(own.dtype)) return false;
  const Instruction& source = nest.body[own.operands[0]];
  const auto widens = [&](const ir::Nest::Output& output) {
    return output.value == value && output.dtype != own.dtype;
  };
  return source.kind == Kind::apply && source.dtype == DType::f32 && readings_of(nest, value) == 0 &&
         std::ranges::none_of(nest.outputs, widens);
}

bool is_only_moved(const ir::Nest& nest, int value) {
  const Instruction& own = nest.body[value];
  const auto converts = [&](const ir::Nest::Output& output) {
    return output.value == value && output.dtype != nest.inputs[own.immediate].dtype;
  };
  return own.kind == Kind::gather && !nest.reduces && !nest.scatters && readings_of(nest, value) == 0 &&
         std::ranges::none_of(nest.outputs, converts);
}

bool is_only_summed(const ir::Nest& nest, int value) {
  const Instruction& own = nest.body[value];
  const auto sums = [&](const Instruction& reader) {
    return reader.kind == Kind::reduce && reader.fn == ir::Fn::add && reader.operands[0] == value;
  };
  return own.kind == Kind::apply && own.fn == ir::Fn::mul && is_floating(own.dtype) &&
         readings_of(nest, value) == 1 && std::ranges::any_of(nest.body, sums) &&
         std::ranges::count(nest.outputs, value, &ir::Nest::Output::value) == 0;
}

int chained_operand(const Kernels& kernels, const ir::Nest& nest, int value) {
  const Instruction& own = nest.body[value];
  const auto is_read_only_here = [&](int operand) {
    // A store in between might overwrite an input that the operand reads.
    const auto is_between = [&](const ir::Nest::Output& output) {
      return output.value >= operand && output.value < value;
    };
    return readings_of(nest, operand) == 1 && std::ranges::none_of(nest.outputs, is_between);
  };
  if (own.kind == Kind::apply && own.fn == ir::Fn::where) {
    const Instruction& condition = nest.body[own.operands[0]];
    if (condition.kind != Kind::apply) return -1;
    const DType compared = nest.body[condition.operands[0]].type();
    const bool has_loop = kernels.function(condition.fn).select[compared] != nullptr &&
                          size_of(compared) == size_of(own.type());
    return has_loop && is_read_only_here(own.operands[0]) ? 0 : -1;
  }
  const auto is_arithmetic = [&](const Instruction& instruction) {
    return instruction.kind == Kind::apply && instruction.dtype == DType::f32 &&
           kernels.function(instruction.fn).link >= 0;
  };
  if (!is_arithmetic(own)) return -1;
  for (const int side : {1, 0}) {
    if (is_arithmetic(nest.body[own.operands[side]]) && is_read_only_here(own.operands[side])) return side;
  }
  return -1;
}

}  // namespace kiln::detail::cpu
