#include "ops/definitions.hpp"

#include <cstdint>
#include <utility>

#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

AnyTensor amax(AnyTensor x, int axis) { return reduce(ops::Reduce::Kind::max, std::move(x), axis, true); }

AnyTensors define(const Softmax& op, AnyTensors& inputs) {
  if (inputs[0].shape().numel() == 0) return inputs;
  const DType dtype = inputs[0].dtype();
  const AnyTensor x = widen(std::move(inputs[0]));
  AnyTensor shifted = x - amax(x, op.axis);
  AnyTensor powers = exp(shifted);
  AnyTensor total = sum(powers, op.axis, true);
  AnyTensor result =
      op.log ? std::move(shifted) - log(std::move(total)) : std::move(powers) / std::move(total);
  return AnyTensors::of(cast(std::move(result), dtype));
}

AnyTensors define(const SoftmaxGrad& op, AnyTensors& inputs) {
  const DType dtype = inputs[1].dtype();
  const int axis = op.softmax.axis;
  const AnyTensor g = widen(std::move(inputs[0]));
  const AnyTensor y = widen(std::move(inputs[1]));
  return AnyTensors::of(
      cast(op.softmax.log ? g - exp(y) * sum(g, axis, true) : y * (g - sum(g * y, axis, true)), dtype));
}

// The maximum and the logarithm stay apart, because adding them would round away the second in large logits.
AnyTensors define(const CrossEntropy& op, AnyTensors& inputs) {
  const AnyTensor& logits = inputs[0];
  const AnyTensor& target = inputs[1];
  const AnyTensor ignored = equal(target, op.ignore_index);
  const AnyTensor picked = widen(run(ops::Gather{1, "cross_entropy"}, logits, where(ignored, 0, target)));
  const AnyTensor x = widen(logits);
  // The picked logit is never the larger. It makes the gradient depend on the check of the targets.
  const AnyTensor peak = map(Fn::maximum, amax(x, 1), picked);
  const AnyTensor log_total = log(sum(exp(x - peak), 1, true));
  return {where(ignored, 0, log_total - (picked - peak)), peak, log_total};
}

AnyTensors define(const CrossEntropyGrad& op, AnyTensors& inputs) {
  const DType dtype = inputs[1].dtype();
  const AnyTensor& target = inputs[2];
  // A GPU takes twice as long to count and compare in 64 bits.
  const bool is_narrow = std::in_range<std::int32_t>(inputs[1].shape()[1]);
  const DType class_type = is_narrow ? DType::i32 : DType::i64;
  AnyTensor is_target = equal(cast(positions_along(inputs[1], 1), class_type), cast(target, class_type));

  AnyTensor probabilities = exp(widen(std::move(inputs[1])) - inputs[3] - inputs[4]);
  AnyTensor gradient =
      (std::move(probabilities) - cast(std::move(is_target), compute_type(dtype))) * inputs[0];
  return AnyTensors::of(cast(where(equal(target, op.loss.ignore_index), 0, std::move(gradient)), dtype));
}

AnyTensor mean_over(AxisSet axes, AnyTensor x) {
  return run(ops::Reduce{ops::Reduce::Kind::mean, axes}, std::move(x));
}

/// Whether x is a batch too large to stay in a cache between sweeps, of a type that leaves its compute type
/// many digits to spare.
bool gains_from_one_sweep(const Normalize& op, const AnyTensor& x) {
  constexpr std::int64_t least_elements = 1 << 20;
  constexpr std::int64_t most_samples = 1024;
  return op.centers && op.axes.contains(0) && x.dtype() != compute_type(x.dtype()) &&
         x.shape().numel() >= least_elements && x.shape()[0] <= most_samples;
}

// The variance is that of centred values: E[x^2] - E[x]^2 would cancel where the mean is large. The first
// sample's mean lies within sqrt(samples) deviations of the batch's, which is central enough for a half type.
AnyTensors define(const Normalize& op, AnyTensors& inputs) {
  const DType dtype = inputs[0].dtype();
  const AnyTensor guess = gains_from_one_sweep(op, inputs[0])
                              ? mean_over(op.axes, widen(slice(inputs[0], 0, 0, 1, 1)))
                              : AnyTensor();
  AnyTensor x = widen(std::move(inputs[0]));
  AnyTensors results(op.centers ? 3 : 2);
  if (guess.defined()) {
    const AnyTensor shifted = x - guess;
    const AnyTensor miss = mean_over(op.axes, shifted);
    results[1] = map(Fn::relu, mean_over(op.axes, square(shifted)) - square(miss));
    results[2] = guess + miss;
  } else if (op.centers) {
    results[2] = mean_over(op.axes, x);
  }
  if (op.centers) x = std::move(x) - results[2];
  if (!guess.defined()) results[1] = mean_over(op.axes, square(x));
  AnyTensor y = std::move(x) * map(Fn::rsqrt, results[1] + op.eps);
  if (op.has_weight) y = std::move(y) * widen(std::move(inputs[1]));
  if (op.has_bias) y = std::move(y) + widen(std::move(inputs.back()));
  results[0] = cast(std::move(y), dtype);
  return results;
}

AnyTensors define(const NormalizeGrad& op, AnyTensors& inputs) {
  const Normalize& norm = op.norm;
  const DType dtype = inputs[1].dtype();
  AnyTensor g = widen(std::move(inputs[0]));
  AnyTensor x = widen(std::move(inputs[1]));
  const AnyTensor scale = map(Fn::rsqrt, inputs[2] + norm.eps);
  const AnyTensor unit = (norm.centers ? std::move(x) - inputs[3] : std::move(x)) * scale;
  if (op.is_of_weight)
    return AnyTensors::of(cast(sum_to(std::move(g) * unit, inputs.back().shape()), inputs.back().dtype()));

  if (norm.has_weight) g = std::move(g) * widen(inputs.back());
  const AnyTensor along_unit = mean_over(norm.axes, g * unit);
  if (norm.centers) g = g - mean_over(norm.axes, g);
  return AnyTensors::of(cast((std::move(g) - unit * along_unit) * scale, dtype));
}

AnyTensors define(const Affine& op, AnyTensors& inputs) {
  Executor& executor = inputs[0].executor();
  return AnyTensors::of(reshape(std::move(run(executor, ops::Matmul{}, inputs)[0]), op.shape));
}

AnyTensors define(const Detach& /*op*/, AnyTensors& inputs) {
  const ops::Map copy{Fn::copy, inputs[0].dtype()};
  return AnyTensors::of(run(copy, std::move(inputs[0])));
}

}  // namespace

AnyTensors run_definition(const Composite& op, AnyTensors inputs) {
  return std::visit([&](const auto& composite) { return define(composite, inputs); }, op);
}

Handles run_definition(Executor& executor, const ops::Op& op, std::span<ops::Handle> inputs) {
  AnyTensors tensors;
  for (ops::Handle& input : inputs) tensors.emplace_back(std::move(input), executor);
  Handles results;
  for (AnyTensor& result : run_definition(std::get<Composite>(op), std::move(tensors)))
    results.push_back(std::move(result).handle());
  return results;
}

}  // namespace kiln::detail
