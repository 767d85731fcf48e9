#include "autodiff/rules/families.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "ir/derivative.hpp"
#include "ir/typing.hpp"
#include "kiln/ops/elementwise.hpp"

namespace kiln::detail::autodiff {
namespace {

/// The position among a map's operands of its `input`-th tensor.
int operand_of(const ops::Map& op, std::size_t input) {
  int position = 0;
  while (op.scalars[position] || input-- > 0) ++position;
  return position;
}

std::size_t input_of(const ops::Map& op, int operand) {
  std::size_t input = 0;
  for (int position = 0; position < operand; ++position) input += op.scalars[position] ? 0 : 1;
  return input;
}

class Evaluator {
 public:
  Evaluator(const ops::Map& op, const RuleContext& context, const ir::Derivative& derivative)
      : op_(op), context_(context), widens_(derivative.roundings > most_roundings_in_place) {}

  Operand value_of(const ir::Term& term) {
    switch (term.kind) {
      case ir::Term::Kind::constant: return term.number;
      case ir::Term::Kind::gradient: return leaf(context_.gradient);
      case ir::Term::Kind::result: return leaf(context_.results[0]);
      case ir::Term::Kind::operand: {
        const auto position = static_cast<int>(term.number);
        if (op_.scalars[position]) return *op_.scalars[position];
        return leaf(context_.inputs[input_of(op_, position)]);
      }
      case ir::Term::Kind::apply: break;
    }
    if (!term.recurs) return apply(term);
    const auto known = std::ranges::find_if(kept_, [&](const auto& entry) { return *entry.first == term; });
    return known != kept_.end() ? known->second : kept_.emplace_back(&term, apply(term)).second;
  }

 private:
  /// A formula with more roundings than this runs in the op's compute type, so that a half type rounds once.
  static constexpr int most_roundings_in_place = 2;

  AnyTensor leaf(const AnyTensor& tensor) const {
    return widens_ ? cast(tensor, compute_type(op_.dtype)) : tensor;
  }

  AnyTensor apply(const ir::Term& term) {
    std::vector<Operand> operands;
    operands.reserve(term.operands.size());
    for (const ir::Term& operand : term.operands) operands.push_back(value_of(operand));

    // An op takes its dtype from a tensor, so at least one operand must be a tensor.
    const auto values = std::span(operands).subspan(ir::is_condition(term.fn, 0) ? 1 : 0);
    if (std::ranges::all_of(values, [](const Operand& value) { return value.scalar.has_value(); }))
      values[0] = full(context_.gradient.executor(), {{}, compute_type(op_.dtype)}, *values[0].scalar);

    if (operands.size() == 1) return map(term.fn, std::move(operands[0]));
    if (operands.size() == 2) return map(term.fn, std::move(operands[0]), std::move(operands[1]));
    return map(term.fn, std::move(operands[0]), std::move(operands[1]), std::move(operands[2]));
  }

  const ops::Map& op_;
  const RuleContext& context_;
  bool widens_;
  std::vector<std::pair<const ir::Term*, AnyTensor>> kept_;
};

/// The slope of a ReLU and its kin comes from a comparison, which would disconnect the gradient from earlier
/// layers. This reconnects it with a zero derivative, so that a second backward reaches their leaves.
AnyTensor joined_to_operand(const ops::Map& op, const RuleContext& c, AnyTensor gradient) {
  if (op.fn != Fn::relu && op.fn != Fn::leaky_relu && op.fn != Fn::hardtanh) return gradient;
  const AnyTensor& operand = op.fn == Fn::relu ? c.results[0] : c.inputs[0];
  AnyTensor never = full(c.gradient.executor(), {{}, DType::boolean}, false);
  return map(Fn::where, std::move(never), operand, std::move(gradient));
}

}  // namespace

Saves saves(const ops::Map& op, std::size_t input) {
  const ir::Derivative& derivative = ir::derivative(op.fn, operand_of(op, input));
  Saves read{.results = derivative.reads_result ? bit(0) : 0};
  for (int position = 0; position < 3; ++position) {
    if (derivative.reads_operand[position] && !op.scalars[position])
      read.inputs |= bit(input_of(op, position));
  }
  return read;
}

Operand elementwise_gradient(const ops::Map& op, const RuleContext& c, std::size_t input) {
  const ir::Derivative& derivative = ir::derivative(op.fn, operand_of(op, input));
  return Evaluator(op, c, derivative).value_of(derivative.term);
}

AnyTensor gradient(const ops::Map& op, const RuleContext& c, std::size_t input) {
  Operand value = elementwise_gradient(op, c, input);
  const TensorSpec& spec = c.input_specs[input];
  if (value.scalar) return full(c.gradient.executor(), spec, *value.scalar);
  if (c.is_recorded && input == 0) value.tensor = joined_to_operand(op, c, std::move(value.tensor));
  // A rank-0 f32 operand of a half op has a gradient that the half type may not hold.
  const DType summed = promote_types(value.tensor.dtype(), spec.dtype);
  return cast(sum_to(cast(std::move(value.tensor), summed), spec.shape), spec.dtype);
}

}  // namespace kiln::detail::autodiff
