#include "ir/nest.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/interner.hpp"
#include "ir/typing.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln::detail::ir {
namespace {

using Kind = Nest::Instruction::Kind;

bool have_one_structure(const Nest& a, const Nest& b) {
  return a.inputs == b.inputs && a.arguments == b.arguments && a.body == b.body && a.outputs == b.outputs;
}

std::size_t hash_of(const Nest& nest) {
  std::uint64_t hash = nest.outputs.size();
  for (const Nest::Instruction& instruction : nest.body) {
    hash = hash_combine(
        hash, static_cast<std::uint64_t>(instruction.fn) << 8 | static_cast<int>(instruction.dtype));
    hash = hash_combine(hash, instruction.immediate + static_cast<std::uint64_t>(instruction.operands[0]));
  }
  return hash;
}

/// Whether a real function's result needs no more digits or range than its operands have.
bool keeps_precision(Fn fn) {
  return selects(fn) || fn == Fn::neg || fn == Fn::abs || fn == Fn::copysign || fn == Fn::sign ||
         fn == Fn::floor || fn == Fn::ceil || fn == Fn::round || fn == Fn::trunc;
}

/// Whether the value is a bool converted to a number.
bool is_zero_or_one(const Nest& nest, int value) {
  const Nest::Instruction& instruction = nest.body[value];
  return instruction.kind == Kind::convert && nest.body[instruction.operands[0]].type() == DType::boolean;
}

bool is_well_typed(const Nest& nest, int value) {
  const Nest::Instruction& instruction = nest.body[value];
  std::vector<DType> types;
  for (const int operand : instruction.operands) {
    if (operand >= value) return false;
    if (operand >= 0) types.push_back(nest.body[operand].type());
  }
  switch (instruction.kind) {
    case Kind::input:
      return instruction.immediate < nest.inputs.size() &&
             compute_type(nest.inputs[instruction.immediate].dtype) == instruction.dtype;
    case Kind::gather:
      return types == std::vector{DType::i64} && instruction.immediate < nest.inputs.size() &&
             nest.inputs[instruction.immediate].is_table &&
             compute_type(nest.inputs[instruction.immediate].dtype) == instruction.dtype;
    case Kind::argument:
      return instruction.immediate < nest.arguments.size() &&
             nest.arguments[instruction.immediate] == instruction.dtype;
    case Kind::constant: return types.empty();
    case Kind::apply: return result_type(instruction.fn, types) == instruction.dtype;
    case Kind::convert: return types.size() == 1;
    case Kind::reduce: break;
  }
  const Fn fn = instruction.fn;
  return types == std::vector{instruction.dtype} &&
         (fn == Fn::add || fn == Fn::mul || fn == Fn::maximum || fn == Fn::minimum);
}

void derive_levels(Nest& nest) {
  for (int value = 0; value < std::ssize(nest.body); ++value) {
    if (!is_well_typed(nest, value)) fail("nest: value {} is ill-typed in\n{}", value, to_string(nest));
    const Nest::Instruction& instruction = nest.body[value];
    bool per_row = !instruction.reads_input() || nest.inputs[instruction.immediate].per_row;
    int level = 0;
    for (const int operand : instruction.operands) {
      if (operand < 0) continue;
      per_row = per_row && nest.per_row[operand];
      level = std::max(level, nest.level[operand]);
    }
    const bool reduces = instruction.kind == Kind::reduce;
    nest.per_row.push_back(per_row || reduces);
    nest.level.push_back(level + (reduces ? 1 : 0));
    nest.reduces = nest.reduces || reduces;
    nest.has_tables = nest.has_tables || instruction.kind == Kind::gather;
  }
}

/// The values that vary within a row and that lead to the sweep's reductions and outputs.
std::vector<int> values_of(const Nest& nest, const Nest::Sweep& sweep) {
  std::vector<bool> needed(nest.body.size());
  for (const int reduction : sweep.reductions) needed[nest.body[reduction].operands[0]] = true;
  for (const int output : sweep.outputs) mark_needed(nest.outputs[output], needed);

  std::vector<int> values;
  for (int value = static_cast<int>(nest.body.size()) - 1; value >= 0; --value) {
    if (!needed[value] || nest.per_row[value]) continue;
    values.insert(values.begin(), value);
    for (const int operand : nest.body[value].operands) {
      if (operand >= 0) needed[operand] = true;
    }
  }
  return values;
}

void derive_sweeps(Nest& nest) {
  const auto sweep_at = [&](int level) -> Nest::Sweep& {
    if (level >= std::ssize(nest.sweeps)) nest.sweeps.resize(level + 1);
    return nest.sweeps[level];
  };
  for (int value = 0; value < std::ssize(nest.body); ++value) {
    if (nest.body[value].kind == Kind::reduce) sweep_at(nest.level[value] - 1).reductions.push_back(value);
  }
  for (int index = 0; index < std::ssize(nest.outputs); ++index) {
    const Nest::Output& output = nest.outputs[index];
    if (compute_type(output.dtype) != nest.body.at(output.value).type() ||
        (output.per_row && !(nest.reduces && nest.per_row[output.value]))) {
      fail("nest: output {} does not match its value in\n{}", index, to_string(nest));
    }
    if (output.scatters()) {
      if (nest.reduces || output.dtype != DType::f32 || nest.body.at(output.index).type() != DType::i64)
        fail("nest: output {} cannot be scattered in\n{}", index, to_string(nest));
      nest.scatters = nest.has_tables = true;
    }
    if (!output.per_row) sweep_at(nest.level[output.value]).outputs.push_back(index);
  }
  for (Nest::Sweep& sweep : nest.sweeps) sweep.values = values_of(nest, sweep);
}

/// The sweep and the position in the body at which `value` is last read.
std::pair<int, int> last_use(const Nest& nest, int value) {
  const int end_of_sweep = static_cast<int>(nest.body.size());
  const auto reads = [&](int user) { return std::ranges::count(nest.body[user].operands, value) > 0; };
  const auto stores = [&](int output) {
    return nest.outputs[output].value == value || nest.outputs[output].index == value;
  };

  std::pair last{0, 0};
  for (int level = 0; level < std::ssize(nest.sweeps); ++level) {
    const Nest::Sweep& sweep = nest.sweeps[level];
    for (const int user : sweep.values) {
      if (reads(user)) last = {level, user};
    }
    if (std::ranges::any_of(sweep.reductions, reads) || std::ranges::any_of(sweep.outputs, stores)) {
      last = {level, end_of_sweep};
    }
  }
  return last;
}

void derive_overwrites(Nest& nest) {
  nest.may_overwrite.resize(nest.outputs.size());
  for (int value = 0; value < std::ssize(nest.body); ++value) {
    if (nest.body[value].kind != Kind::input || nest.per_row[value]) continue;
    const std::size_t slot = nest.body[value].immediate;
    if (nest.inputs[slot].is_index) continue;
    const std::pair<int, int> last = last_use(nest, value);
    for (std::size_t index = 0; index < nest.outputs.size(); ++index) {
      const Nest::Output& output = nest.outputs[index];
      if (!nest.per_row[output.value] && !output.scatters() && output.dtype == nest.inputs[slot].dtype &&
          last <= std::pair{nest.level[output.value], output.value}) {
        nest.may_overwrite[index].push_back(slot);
      }
    }
  }
}

void derive_reads(Nest& nest) {
  for (const Nest::Output& output : nest.outputs) {
    std::vector<std::size_t>& inputs = nest.reads.emplace_back();
    std::vector<bool> needed(nest.body.size());
    mark_needed(output, needed);
    for (int value = std::max(output.value, output.index); value >= 0; --value) {
      if (!needed[value]) continue;
      if (nest.body[value].reads_input()) inputs.push_back(nest.body[value].immediate);
      for (const int operand : nest.body[value].operands) {
        if (operand >= 0) needed[operand] = true;
      }
    }
  }
}

std::string describe(const Nest& nest, const Nest::Instruction& instruction) {
  std::string operands;
  for (const int operand : instruction.operands) {
    if (operand >= 0) operands += fmt::format("{}v{}", operands.empty() ? "" : ", ", operand);
  }
  switch (instruction.kind) {
    case Kind::input: {
      const bool is_index =
          instruction.immediate < nest.inputs.size() && nest.inputs[instruction.immediate].is_index;
      return fmt::format("{} {}", is_index ? "index" : "input", instruction.immediate);
    }
    case Kind::gather: return fmt::format("input {}[{}]", instruction.immediate, operands);
    case Kind::argument: return fmt::format("argument {}", instruction.immediate);
    case Kind::constant: return fmt::format("{}", from_word(instruction.immediate, instruction.dtype).real());
    case Kind::apply: return fmt::format("{}({})", info(instruction.fn).name, operands);
    case Kind::convert: return fmt::format("{}({})", instruction.dtype, operands);
    case Kind::reduce: break;
  }
  return fmt::format("reduce {}({})", info(instruction.fn).name, operands);
}

}  // namespace

NestRef intern(Nest nest) {
  static Immortal<Interner<Nest>> nests;
  const auto is_equal = [&](const Nest& other) { return have_one_structure(nest, other); };
  return nests->intern(hash_of(nest), is_equal, [&] {
    auto derived = std::make_unique<Nest>(std::move(nest));
    derive_levels(*derived);
    derive_sweeps(*derived);
    derive_overwrites(*derived);
    derive_reads(*derived);
    return derived;
  });
}

void mark_needed(const Nest::Output& output, std::vector<bool>& needed) {
  needed[output.value] = true;
  if (output.scatters()) needed[output.index] = true;
}

bool selects(Fn fn) {
  return fn == Fn::where || fn == Fn::maximum || fn == Fn::minimum || fn == Fn::clamp || fn == Fn::hardtanh ||
         fn == Fn::relu;
}

bool is_representable(const Nest& nest, int value, DType dtype) {
  if (nest.body[value].type() != compute_type(dtype)) return false;
  if (dtype == compute_type(dtype)) return true;
  std::vector<bool> fits(value + 1);
  for (int i = 0; i <= value; ++i) {
    const auto& [kind, fn, own_dtype, operands, immediate] = nest.body[i];
    if (nest.body[i].reads_input()) {
      fits[i] = nest.inputs[immediate].dtype == dtype;
    } else if (kind == Kind::convert) {
      fits[i] = own_dtype == dtype || is_zero_or_one(nest, i);
    } else if (is_half(dtype) && kind == Kind::apply && fn == Fn::mul) {
      fits[i] = (fits[operands[0]] && is_zero_or_one(nest, operands[1])) ||
                (fits[operands[1]] && is_zero_or_one(nest, operands[0]));
    } else if (is_half(dtype) && (kind == Kind::apply || kind == Kind::reduce) && keeps_precision(fn)) {
      fits[i] = std::ranges::all_of(operands, [&](int operand) {
        return operand < 0 || fits[operand] || nest.body[operand].type() == DType::boolean;
      });
    }
  }
  return fits[value];
}

// The estimate is dominated by a few attached CPU plans, which have a step for each instruction.
std::size_t bytes_of(const Nest& nest) { return 1024 + 256 * nest.body.size(); }

Word identity(Fn fn, DType dtype) {
  if (fn == Fn::add) return 0;
  if (fn == Fn::mul) return to_word(1, dtype);
  if (dtype == DType::boolean) return fn == Fn::minimum ? 1 : 0;
  // For the integer types the conversion saturates to their limits.
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return to_word(fn == Fn::minimum ? infinity : -infinity, dtype);
}

std::string to_string(const Nest& nest) {
  std::string text;
  for (std::size_t value = 0; value < nest.body.size(); ++value) {
    text += fmt::format("v{}: {} = {}\n", value, nest.body[value].type(), describe(nest, nest.body[value]));
  }
  for (std::size_t index = 0; index < nest.outputs.size(); ++index) {
    const Nest::Output& output = nest.outputs[index];
    const std::string store = output.scatters() ? fmt::format("[v{}] +=", output.index)
                              : output.per_row  ? " per row ="
                                                : " =";
    text += fmt::format("output {}: {}{} v{}\n", index, output.dtype, store, output.value);
  }
  return text;
}

}  // namespace kiln::detail::ir
