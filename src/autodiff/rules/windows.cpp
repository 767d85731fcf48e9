#include "autodiff/rules/families.hpp"

#include "functions/windows/geometry.hpp"
#include "ops/operators.hpp"

namespace kiln::detail::autodiff {

Saves saves(const ops::Conv& /*op*/, std::size_t input) { return {.inputs = bit(1 - input)}; }
AnyTensor gradient(const ops::Conv& op, const RuleContext& c, std::size_t input) {
  return input == 0 ? run(ops::ConvDataGrad{op}, c.gradient, c.inputs[1])
                    : run(ops::ConvWeightGrad{op}, c.gradient, c.inputs[0]);
}

// The three convolutions are the partial derivatives of one trilinear form, so each rule uses the other two.
Saves saves(const ops::ConvDataGrad& op, std::size_t input) { return saves(op.conv, input); }
AnyTensor gradient(const ops::ConvDataGrad& op, const RuleContext& c, std::size_t input) {
  return input == 0 ? run(op.conv, c.gradient, c.inputs[1])
                    : run(ops::ConvWeightGrad{op.conv}, c.inputs[0], c.gradient);
}

Saves saves(const ops::ConvWeightGrad& op, std::size_t input) { return saves(op.conv, input); }
AnyTensor gradient(const ops::ConvWeightGrad& op, const RuleContext& c, std::size_t input) {
  return input == 0 ? run(op.conv, c.inputs[1], c.gradient)
                    : run(ops::ConvDataGrad{op.conv}, c.inputs[0], c.gradient);
}

Saves saves(const ops::MaxPool& /*op*/, std::size_t /*input*/) { return {.results = bit(1)}; }
AnyTensor gradient(const ops::MaxPool& op, const RuleContext& c, std::size_t /*input*/) {
  return run(ops::MaxPoolGrad{op.window}, c.gradient, c.results[1]);
}

Saves saves(const ops::MaxPoolGrad& /*op*/, std::size_t /*input*/) { return {.inputs = bit(1)}; }
AnyTensor gradient(const ops::MaxPoolGrad& op, const RuleContext& c, std::size_t /*input*/) {
  const AnyTensor positions = flatten(positions_of_taps(op.window, c.inputs[1]), 2, -1);
  const AnyTensor picked = gather(flatten(c.gradient, 2, -1), 2, map(Fn::maximum, positions, 0));
  return reshape(where(map(Fn::ge, positions, 0), picked, 0), c.input_specs[0].shape);
}

}  // namespace kiln::detail::autodiff
