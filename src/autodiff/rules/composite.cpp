#include "autodiff/rules/families.hpp"

#include <utility>

#include "ops/composite/composite.hpp"
#include "ops/composite/normalize.hpp"
#include "ops/operators.hpp"

// A backward op has no gradient rule, so a recorded pass runs its definition, whose ops do have rules.
namespace kiln::detail::autodiff {
namespace {

AnyTensors results_of_backward(const ops::Composite& op, const RuleContext& c, AnyTensors inputs) {
  return c.is_recorded ? run_definition(op, std::move(inputs))
                       : detail::run(c.gradient.executor(), op, inputs);
}

AnyTensor run_backward(const ops::Composite& op, const RuleContext& c, AnyTensors inputs) {
  return std::move(results_of_backward(op, c, std::move(inputs))[0]);
}

/// The results of `op` after the first. The saved ones have no history, so a recorded pass recomputes them.
AnyTensors statistics(const ops::Composite& op, const RuleContext& c, AnyTensors inputs) {
  const AnyTensors fresh = c.is_recorded ? run_definition(op, std::move(inputs)) : AnyTensors();
  AnyTensors rest;
  for (std::size_t i = 1; i < c.results.size(); ++i) rest.push_back(c.is_recorded ? fresh[i] : c.results[i]);
  return rest;
}

Saves reads(const ops::Softmax& /*op*/, std::size_t /*input*/) { return {.results = bit(0)}; }
AnyTensor rule(const ops::Softmax& op, const RuleContext& c, std::size_t /*input*/) {
  return run_backward(ops::SoftmaxGrad{op}, c, {c.gradient, c.results[0]});
}

Saves reads(const ops::CrossEntropy& /*op*/, std::size_t /*input*/) {
  return {bit(0) | bit(1), bit(1) | bit(2)};
}
AnyTensor rule(const ops::CrossEntropy& op, const RuleContext& c, std::size_t /*input*/) {
  const AnyTensors rows = statistics(op, c, {c.inputs[0], c.inputs[1]});
  return run_backward(ops::CrossEntropyGrad{op}, c, {c.gradient, c.inputs[0], c.inputs[1], rows[0], rows[1]});
}

bool is_bias(const ops::Normalize& op, std::size_t input) { return input == (op.has_weight ? 2 : 1); }

Saves reads(const ops::Normalize& op, std::size_t input) {
  if (is_bias(op, input)) return {};
  return {bit(0) | (op.has_weight ? bit(1) : 0), bit(1) | (op.centers ? bit(2) : 0)};
}
AnyTensor rule(const ops::Normalize& op, const RuleContext& c, std::size_t input) {
  if (is_bias(op, input)) return parameter_gradient(op, widen(c.gradient), c.input_specs[input]);
  // A batch norm's gradients have the same sums, which fusion sees only if `eps` is added once for all of
  // them.
  ops::Normalize rest = op;
  if (op.axes.contains(0)) rest.eps = 0;
  if (c.found.empty()) {
    c.found = statistics(ops::Normalize{op.axes, op.eps, op.centers, false, false, op.inner_axes}, c,
                         {c.inputs[0]});
    if (rest.eps != op.eps) c.found[0] = c.found[0] + op.eps;
  }
  AnyTensors inputs{c.gradient, c.inputs[0]};
  for (const AnyTensor& statistic : c.found) inputs.push_back(statistic);
  if (op.has_weight) inputs.push_back(c.inputs[1]);
  return run_backward(ops::NormalizeGrad{rest, input == 1}, c, std::move(inputs));
}

Saves reads(const ops::Attention& op, std::size_t /*input*/) {
  return {bit(op.input_count()) - 1, bit(3) - 1};
}
AnyTensor rule(const ops::Attention& op, const RuleContext& c, std::size_t input) {
  const bool is_of_mask = input == 3;
  if (is_of_mask || c.found.empty()) {
    AnyTensors inputs;
    for (const AnyTensor& saved : c.inputs) inputs.push_back(saved);
    const AnyTensors rows = statistics(op, c, inputs);
    for (const AnyTensor& more : {c.results[0], rows[0], rows[1], c.gradient}) inputs.push_back(more);
    c.found = results_of_backward(ops::AttentionGrad{op, is_of_mask}, c, std::move(inputs));
  }
  return std::move(c.found[is_of_mask ? 0 : input]);
}

Saves reads(const ops::Recurrence& op, std::size_t input) {
  return {(bit(op.input_count()) - 1) & ~(input == 3 ? 0 : bit(input))};
}
AnyTensor rule(const ops::Recurrence& op, const RuleContext& c, std::size_t input) {
  const auto again = [&](bool is_reverse, int order, AnyTensors operands) {
    if (op.has_decay) operands.push_back(c.inputs[3]);
    return std::move(
        detail::run(c.gradient.executor(), ops::Recurrence{op.has_decay, is_reverse, order}, operands)[0]);
  };
  const AnyTensor& g = c.gradient;
  const std::span<const AnyTensor> x = c.inputs;
  if (input == 0) return again(op.is_reverse, op.order, {g, x[2], x[1]});
  if (input == 1) return again(!op.is_reverse, op.order, {x[2], g, x[0]});
  if (input == 2) return again(!op.is_reverse, op.order, {x[1], x[0], g});
  // The decay's derivative exceeds the result by about the mean lag, which may overflow f16.
  const auto in_range = [](const AnyTensor& y) { return y.dtype() == DType::f16 ? widen(y) : y; };
  const AnyTensor slope =
      again(op.is_reverse, op.order + 1, {in_range(x[0]), in_range(x[1]), in_range(x[2])});
  return sum(widen(g) * widen(slope), {0, 2, 3});
}

Saves reads(const ops::GatedRecurrence& op, std::size_t /*input*/) {
  return {bit(4) - 1, bit(op.is_lstm() ? 3 : 2) - 1};
}

AnyTensor rule(const ops::GatedRecurrence& op, const RuleContext& c, std::size_t input) {
  if (c.found.empty()) {
    AnyTensors inputs{c.gradient, c.inputs[1], c.inputs[2], c.inputs[3], c.results[0]};
    for (AnyTensor& saved : statistics(op, c, {c.inputs[0], c.inputs[1], c.inputs[2], c.inputs[3]}))
      inputs.push_back(std::move(saved));
    c.found = results_of_backward(ops::GatedRecurrenceGrad{op}, c, std::move(inputs));
  }
  const AnyTensor& of_products = c.found[0];
  if (input == 0) return c.found[op.is_lstm() ? 0 : 2];
  if (input == 2) return c.found[1];
  if (input == 3) return op.is_lstm() ? c.found[2] : sum_to(of_products, c.input_specs[3].shape);
  // One product over all steps, of which each reads the state that the step before it left.
  const std::int64_t steps = of_products.shape()[0];
  AnyTensors states{unsqueeze(c.inputs[2], 0),
                    slice(c.results[0], 0, op.is_reverse ? 1 : 0, op.is_reverse ? steps : steps - 1, 1)};
  if (op.is_reverse) std::swap(states[0], states[1]);
  return matmul(transpose(flatten(of_products, 0, 1), 0, 1), flatten(cat(states, 0), 0, 1));
}

Saves reads(const ops::Linear& /*op*/, std::size_t input) {
  return input == 2 ? Saves{} : saves_for(ops::Matmul{}, input);
}
AnyTensor rule(const ops::Linear& /*op*/, const RuleContext& c, std::size_t input) {
  // Sum the gradient before any reshape, so that the sum fuses with the ops that compute the gradient.
  if (input == 2) return sum_to(c.gradient, c.input_specs[2].shape);
  // Both factors share the reshape, which may be a copy.
  if (c.found.empty())
    c.found.push_back(reshape(c.gradient, {c.input_specs[0].shape[0], c.input_specs[1].shape[1]}));
  return gradient_of(ops::Matmul{},
                     {c.found[0], c.inputs, c.results, c.input_specs, c.input_edges, c.is_recorded}, input);
}

Saves reads(const ops::QuantizedMatmul& /*op*/, std::size_t /*input*/) { return {bit(1) | bit(2)}; }
AnyTensor rule(const ops::QuantizedMatmul& op, const RuleContext& c, std::size_t input) {
  if (input != 0) return {};
  return detail::run(op, c.gradient, transpose(c.inputs[1], 0, 1), transpose(c.inputs[2], 0, 1));
}

Saves reads(const ops::GroupedMatmul& /*op*/, std::size_t /*input*/) { return {bit(1) | bit(2) | bit(3)}; }
AnyTensor rule(const ops::GroupedMatmul& op, const RuleContext& c, std::size_t input) {
  if (input != 0) return {};
  AnyTensors operands{c.gradient};
  for (const AnyTensor& part : c.inputs.subspan(1)) operands.push_back(part);
  return detail::run(c.gradient.executor(), ops::GroupedMatmul{op.bits, op.depth, !op.is_transposed},
                     operands)[0];
}

Saves reads(const ops::Detach& /*op*/, std::size_t /*input*/) { return {}; }
AnyTensor rule(const ops::Detach& /*op*/, const RuleContext& /*c*/, std::size_t /*input*/) { return {}; }

}  // namespace

Saves saves(const ops::Composite& op, std::size_t input) {
  return std::visit(
      [&](const auto& known) -> Saves {
        if constexpr (requires { reads(known, input); }) return reads(known, input);
        refuse(op);
      },
      op);
}

AnyTensor gradient(const ops::Composite& op, const RuleContext& c, std::size_t input) {
  return std::visit(
      [&](const auto& known) -> AnyTensor {
        if constexpr (requires { rule(known, c, input); }) return rule(known, c, input);
        refuse(op);
      },
      op);
}

}  // namespace kiln::detail::autodiff
