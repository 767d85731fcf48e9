#include "kiln/ops/composite/softmax.hpp"

#include <utility>

#include "core/fail.hpp"
#include "ops/operators.hpp"

namespace kiln::ops {

using namespace detail;

ResultSpecs Softmax::results(Specs inputs) const {
  if (!is_floating(inputs[0]->dtype)) fail("{}: expected a floating dtype, got {}", name(), inputs[0]->dtype);
  return {*inputs[0]};
}

AnyTensors Softmax::define(AnyTensors& inputs) const {
  if (inputs[0].shape().numel() == 0) return inputs;
  const DType dtype = inputs[0].dtype();
  const AnyTensor x = widen(std::move(inputs[0]));
  AnyTensor shifted = x - reduce(Reduce::Kind::max, x, axis, true);
  AnyTensor powers = exp(shifted);
  AnyTensor total = sum(powers, axis, true);
  AnyTensor result =
      log ? std::move(shifted) - detail::log(std::move(total)) : std::move(powers) / std::move(total);
  return AnyTensors::of(cast(std::move(result), dtype));
}

ResultSpecs SoftmaxGrad::results(Specs inputs) const { return {*inputs[1]}; }

AnyTensors SoftmaxGrad::define(AnyTensors& inputs) const {
  const DType dtype = inputs[1].dtype();
  const int axis = softmax.axis;
  const AnyTensor g = widen(std::move(inputs[0]));
  const AnyTensor y = widen(std::move(inputs[1]));
  return AnyTensors::of(
      cast(softmax.log ? g - exp(y) * sum(g, axis, true) : y * (g - sum(g * y, axis, true)), dtype));
}

}  // namespace kiln::ops
