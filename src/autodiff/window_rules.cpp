#include "autodiff/window_rules.hpp"

namespace kiln::detail::autodiff {

Saves saves(const ops::Conv& /*op*/, std::size_t input) { return {.inputs = bit(1 - input)}; }
AnyTensor gradient(const ops::Conv& op, const RuleContext& c, std::size_t input) {
  return input == 0 ? run(ops::ConvDataGrad{op}, c.gradient, c.inputs[1])
                    : run(ops::ConvWeightGrad{op}, c.gradient, c.inputs[0]);
}

Saves saves(const ops::MaxPool& /*op*/, std::size_t /*input*/) { return {.results = bit(1)}; }
AnyTensor gradient(const ops::MaxPool& op, const RuleContext& c, std::size_t /*input*/) {
  return run(ops::MaxPoolGrad{op.window}, c.gradient, c.results[1]);
}

}  // namespace kiln::detail::autodiff
