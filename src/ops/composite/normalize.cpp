#include "kiln/ops/composite/normalize.hpp"

#include <tuple>
#include <utility>

#include "core/shape_math.hpp"
#include "ops/composite/normalize.hpp"
#include "ops/estimate.hpp"
#include "ops/operators.hpp"

namespace kiln::ops {

using namespace detail;

namespace {

AnyTensor mean_over(AxisSet axes, AnyTensor x) { return run(Reduce{Reduce::Kind::mean, axes}, std::move(x)); }

AnyTensor inner_sum(const Normalize& op, AnyTensor x) {
  return run(Reduce{Reduce::Kind::sum, op.inner_axes}, std::move(x));
}

/// The values broadcast to `shape`, and in memory so: a kernel can then read adjacent channels as a vector.
AnyTensors spread(const Shape& shape, AnyTensors values) {
  for (AnyTensor& value : values) value = expand(std::move(value), shape);
  const auto count = std::ssize(values);
  const AnyTensor all = std::move(run(values[0].executor(), Concat{0}, values)[0]);
  AnyTensors parts;
  for (std::int64_t i = 0; i < count; ++i)
    parts.push_back(slice(all, 0, i * shape[0], (i + 1) * shape[0], 1));
  return parts;
}

AnyTensor scale_for(const Normalize& op, const AnyTensor& variance) {
  return map(Fn::rsqrt, variance + op.eps);
}

/// `parameters` starts with the weight and the bias, if there are any.
AnyTensor scaled(const Normalize& op, AnyTensor centered, const AnyTensor& scale,
                 std::span<AnyTensor> parameters) {
  AnyTensor y = std::move(centered) * scale;
  if (op.has_weight) y = std::move(y) * widen(std::move(parameters[0]));
  return op.has_bias ? std::move(y) + widen(std::move(parameters[op.has_weight ? 1 : 0])) : y;
}

/// The variance, the mean and the scale, from the statistics along the inner axes.
AnyTensors statistics_in_two_steps(const Normalize& op, const AnyTensor& x) {
  const AnyTensor means = mean_over(op.inner_axes, x);
  const AnyTensor variances = mean_over(op.inner_axes, square(x - means));
  const AnyTensor mean = mean_over(op.axes, means);
  const AnyTensor variance = mean_over(op.axes, variances + square(means - mean));
  return spread(means.shape(), {variance, mean, scale_for(op, variance)});
}

/// Whether x is a half-precision batch too large to stay in cache between a mean pass and a variance pass.
bool gains_from_one_sweep(const Normalize& op, const AnyTensor& x) {
  constexpr std::int64_t least_elements = 1 << 20;
  constexpr std::int64_t most_samples = 1024;
  return op.centers && op.axes.contains(0) && x.dtype() != compute_type(x.dtype()) &&
         x.shape().numel() >= least_elements && x.shape()[0] <= most_samples;
}

}  // namespace

ResultSpecs Normalize::results(Specs inputs) const {
  const TensorSpec statistic{collapse_axes(inputs[0]->shape, inner_axes.empty() ? axes : inner_axes),
                             compute_type(inputs[0]->dtype)};
  return centers ? ResultSpecs{*inputs[0], statistic, statistic} : ResultSpecs{*inputs[0], statistic};
}

// The variance is computed from centred values, since E[x^2] - E[x]^2 cancels where the mean is large. The
// one-pass form centres on the first sample's mean, which lies within sqrt(samples) deviations of the
// batch's: close enough for a half type.
AnyTensors Normalize::define(AnyTensors& inputs) const {
  const DType dtype = inputs[0].dtype();
  const AnyTensor guess = gains_from_one_sweep(*this, inputs[0])
                              ? mean_over(axes, widen(estimate_of_first_sample(inputs[0])))
                              : AnyTensor();
  AnyTensor x = widen(std::move(inputs[0]));
  AnyTensors results(centers ? 3 : 2);
  AnyTensor scale;
  if (!inner_axes.empty()) {
    const AnyTensors statistics = statistics_in_two_steps(*this, x);
    std::tie(results[1], results[2], scale) = std::tie(statistics[0], statistics[1], statistics[2]);
  } else if (guess.defined()) {
    const AnyTensor shifted = x - guess;
    const AnyTensor miss = mean_over(axes, shifted);
    results[1] = map(Fn::relu, mean_over(axes, square(shifted)) - square(miss));
    results[2] = guess + miss;
  } else if (centers) {
    results[2] = mean_over(axes, x);
  }
  if (centers) x = std::move(x) - results[2];
  if (!results[1].defined()) results[1] = mean_over(axes, square(x));
  if (!scale.defined()) scale = scale_for(*this, results[1]);
  results[0] = cast(scaled(*this, std::move(x), scale, std::span(inputs).subspan(1)), dtype);
  return results;
}

ResultSpecs NormalizeGrad::results(Specs inputs) const {
  return {is_of_weight ? *inputs.back() : *inputs[1]};
}

AnyTensors NormalizeGrad::define(AnyTensors& inputs) const {
  const DType dtype = inputs[1].dtype();
  AnyTensor g = widen(std::move(inputs[0]));
  AnyTensor x = widen(std::move(inputs[1]));
  const AnyTensor scale = map(Fn::rsqrt, norm.eps == 0 ? inputs[2] : inputs[2] + norm.eps);
  const AnyTensor unit = (norm.centers ? std::move(x) - inputs[3] : std::move(x)) * scale;
  if (is_of_weight)
    return AnyTensors::of(parameter_gradient(norm, std::move(g) * unit, inputs.back().spec()));
  if (!norm.inner_axes.empty()) {
    const Operand weight = norm.has_weight ? Operand(widen(inputs.back())) : Operand(1);
    const std::int64_t count = count_along(g.shape(), norm.inner_axes);
    const AnyTensor along_unit = inner_sum(norm, g * unit);
    const AnyTensor total = inner_sum(norm, g);
    const auto mean_of = [&](const AnyTensor& sums) { return mean_over(norm.axes, sums * weight) / count; };
    const AnyTensors means = spread(total.shape(), {mean_of(along_unit), mean_of(total)});
    return AnyTensors::of(cast((std::move(g) * weight - means[1] - unit * means[0]) * scale, dtype));
  }

  // A weight that is the same along the means, as in batch norm, comes last. The parameters' gradients then
  // have the same sums.
  const bool scales_last = norm.has_weight && broadcasts_to(inputs.back().shape(), scale.shape());
  if (norm.has_weight && !scales_last) g = std::move(g) * widen(inputs.back());
  const AnyTensor along_unit = mean_over(norm.axes, g * unit);
  if (norm.centers) g = g - mean_over(norm.axes, g);
  return AnyTensors::of(
      cast((std::move(g) - unit * along_unit) * (scales_last ? scale * widen(inputs.back()) : scale), dtype));
}

}  // namespace kiln::ops

namespace kiln::detail {

AnyTensor normalized(const ops::Normalize& op, AnyTensors operands) {
  const DType dtype = operands[0].dtype();
  AnyTensor x = widen(std::move(operands[0]));
  if (op.centers) x = std::move(x) - operands.back();
  const AnyTensor& variance = operands[operands.size() - (op.centers ? 2 : 1)];
  return cast(ops::scaled(op, std::move(x), ops::scale_for(op, variance), std::span(operands).subspan(1)),
              dtype);
}

// The inner sum has the rows of those for x's gradient, and so shares their kernel.
AnyTensor parameter_gradient(const ops::Normalize& op, AnyTensor terms, const TensorSpec& parameter) {
  if (!op.inner_axes.empty()) terms = ops::inner_sum(op, std::move(terms));
  return cast(sum_to(std::move(terms), parameter.shape), parameter.dtype);
}

}  // namespace kiln::detail
