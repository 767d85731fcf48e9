#include "ir/nest_builder.hpp"

#include <algorithm>
#include <utility>

namespace kiln::detail::ir {

using Kind = Nest::Instruction::Kind;

namespace {

/// Whether `value` only rounds another value of the same compute type to `dtype`.
bool only_narrows(const Nest& nest, int value, DType dtype) {
  const Nest::Instruction& last = nest.body[value];
  return last.kind == Kind::convert && last.dtype == dtype &&
         nest.body[last.operands[0]].type() == last.type();
}

}  // namespace

Expr NestBuilder::input(const Nest::Input& input) {
  nest_.inputs.push_back(input);
  return emit(
      {.kind = Kind::input, .dtype = compute_type(input.dtype), .immediate = nest_.inputs.size() - 1});
}

Expr NestBuilder::gather(Nest::Input table, const Expr& index) {
  table.is_table = true;
  nest_.inputs.push_back(table);
  return emit({.kind = Kind::gather,
               .dtype = compute_type(table.dtype),
               .operands = {index.id(), -1, -1},
               .immediate = nest_.inputs.size() - 1});
}

Expr NestBuilder::argument(DType type) {
  nest_.arguments.push_back(type);
  return emit({.kind = Kind::argument, .dtype = type, .immediate = nest_.arguments.size() - 1});
}

Expr NestBuilder::constant(Word word, DType type) {
  return emit({.kind = Kind::constant, .dtype = type, .immediate = word});
}

Expr NestBuilder::reduce(Fn fn, const Expr& value) {
  return emit({.kind = Kind::reduce, .fn = fn, .dtype = value.type(), .operands = {value.id(), -1, -1}});
}

void NestBuilder::output(const Expr& value, DType dtype, bool per_row) {
  // The store narrows anyway, so a conversion that only narrows is skipped.
  const int id = value.id();
  nest_.outputs.push_back({dtype, only_narrows(nest_, id, dtype) ? nest_.body[id].operands[0] : id, per_row});
}

void NestBuilder::scatter(const Expr& value, const Expr& index) {
  nest_.outputs.push_back({.dtype = value.type(), .value = value.id(), .index = index.id()});
}

Expr NestBuilder::emit_apply(Fn fn, std::span<const Expr> operands, DType type) {
  Nest::Instruction instruction{.kind = Kind::apply, .fn = fn, .dtype = type};
  std::ranges::transform(operands, instruction.operands.begin(), &Expr::id);
  if (fn == Fn::where) {
    // where(round(a), round(b)) becomes round(where(a, b)), and a store can then absorb the rounding.
    const std::span choices = std::span(instruction.operands).subspan(1);
    const DType dtype = nest_.body[choices[0]].dtype;
    if (std::ranges::all_of(choices, [&](int choice) { return only_narrows(nest_, choice, dtype); })) {
      for (int& choice : choices) choice = nest_.body[choice].operands[0];
      return emit_convert(emit(instruction), dtype);
    }
  }
  return emit(instruction);
}

Expr NestBuilder::emit_convert(const Expr& value, DType dtype) {
  if (is_representable(nest_, value.id(), dtype)) return value;
  return emit({.kind = Kind::convert, .dtype = dtype, .operands = {value.id(), -1, -1}});
}

Expr NestBuilder::emit(const Nest::Instruction& instruction) {
  const auto id = static_cast<int>(std::ranges::find(nest_.body, instruction) - nest_.body.begin());
  if (id == std::ssize(nest_.body)) nest_.body.push_back(instruction);
  return {*this, id, instruction.type()};
}

NestRef NestBuilder::finish() const {
  std::vector<bool> live(nest_.body.size());
  for (const Nest::Output& output : nest_.outputs) mark_needed(output, live);
  for (std::size_t value = nest_.body.size(); value-- > 0;) {
    for (const int operand : nest_.body[value].operands) {
      if (live[value] && operand >= 0) live[operand] = true;
    }
  }

  Nest nest = nest_;
  nest.body.clear();
  std::vector<int> renumbered(nest_.body.size());
  for (std::size_t value = 0; value < nest_.body.size(); ++value) {
    if (!live[value]) continue;
    renumbered[value] = static_cast<int>(nest.body.size());
    for (int& operand : nest.body.emplace_back(nest_.body[value]).operands) {
      if (operand >= 0) operand = renumbered[operand];
    }
  }
  for (Nest::Output& output : nest.outputs) {
    output.value = renumbered[output.value];
    if (output.scatters()) output.index = renumbered[output.index];
  }
  return intern(std::move(nest));
}

}  // namespace kiln::detail::ir
