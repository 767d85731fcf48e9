#include "kiln/ops/composite/cross_entropy.hpp"

#include <cstdint>
#include <numbers>
#include <utility>

#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::ops {

using namespace detail;

namespace {

/// On a GPU, base 2 takes a third fewer instructions. It rounds the exponent, which is far finer than half
/// logits are.
AnyTensor exponential(AnyTensor x, DType logits) {
  return is_half(logits) ? map(Fn::exp2, std::move(x) * std::numbers::log2e) : exp(std::move(x));
}

}  // namespace

ResultSpecs CrossEntropy::results(Specs inputs) const {
  const TensorSpec row{inputs[1]->shape, compute_type(inputs[0]->dtype)};
  return {row, row, row};
}

// The maximum and the log-sum stay separate, because with large logits their sum would round the log away.
AnyTensors CrossEntropy::define(AnyTensors& inputs) const {
  const AnyTensor& logits = inputs[0];
  const AnyTensor& target = inputs[1];
  const AnyTensor ignored = equal(target, ignore_index);
  const AnyTensor picked = widen(run(Gather{1, "cross_entropy"}, logits, where(ignored, 0, target)));
  const AnyTensor x = widen(logits);
  // `picked` never exceeds the maximum. Including it makes the gradient depend on the targets' bounds check.
  const AnyTensor peak = map(Fn::maximum, reduce(Reduce::Kind::max, x, 1, true), picked);
  const AnyTensor log_total = log(sum(exponential(x - peak, logits.dtype()), 1, true));
  return {where(ignored, 0, log_total - (picked - peak)), peak, log_total};
}

ResultSpecs CrossEntropyGrad::results(Specs inputs) const { return {*inputs[1]}; }

AnyTensors CrossEntropyGrad::define(AnyTensors& inputs) const {
  const DType dtype = inputs[1].dtype();
  const AnyTensor& target = inputs[2];
  // A GPU takes twice as long to count and compare in 64 bits.
  const bool is_narrow = std::in_range<std::int32_t>(inputs[1].shape()[1]);
  const DType class_type = is_narrow ? DType::i32 : DType::i64;
  AnyTensor is_target = equal(cast(positions_along(inputs[1], 1), class_type), cast(target, class_type));

  AnyTensor probabilities = exponential(widen(std::move(inputs[1])) - inputs[3] - inputs[4], dtype);
  AnyTensor gradient =
      (std::move(probabilities) - cast(std::move(is_target), compute_type(dtype))) * inputs[0];
  return AnyTensors::of(cast(where(equal(target, loss.ignore_index), 0, std::move(gradient)), dtype));
}

}  // namespace kiln::ops
