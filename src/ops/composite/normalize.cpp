#include "kiln/ops/composite/normalize.hpp"

#include <utility>

#include "core/shape_math.hpp"
#include "ops/operators.hpp"

namespace kiln::ops {

using namespace detail;

namespace {

AnyTensor mean_over(AxisSet axes, AnyTensor x) { return run(Reduce{Reduce::Kind::mean, axes}, std::move(x)); }

/// Whether x is a half-precision batch too large to stay in cache between a mean pass and a variance pass.
bool gains_from_one_sweep(const Normalize& op, const AnyTensor& x) {
  constexpr std::int64_t least_elements = 1 << 20;
  constexpr std::int64_t most_samples = 1024;
  return op.centers && op.axes.contains(0) && x.dtype() != compute_type(x.dtype()) &&
         x.shape().numel() >= least_elements && x.shape()[0] <= most_samples;
}

}  // namespace

ResultSpecs Normalize::results(Specs inputs) const {
  const TensorSpec statistic{collapse_axes(inputs[0]->shape, axes), compute_type(inputs[0]->dtype)};
  return centers ? ResultSpecs{*inputs[0], statistic, statistic} : ResultSpecs{*inputs[0], statistic};
}

// The variance is computed from centred values, since E[x^2] - E[x]^2 cancels where the mean is large. The
// one-pass form centres on the first sample's mean, which lies within sqrt(samples) deviations of the
// batch's: close enough for a half type.
AnyTensors Normalize::define(AnyTensors& inputs) const {
  const DType dtype = inputs[0].dtype();
  const AnyTensor guess = gains_from_one_sweep(*this, inputs[0])
                              ? mean_over(axes, widen(slice(inputs[0], 0, 0, 1, 1)))
                              : AnyTensor();
  AnyTensor x = widen(std::move(inputs[0]));
  AnyTensors results(centers ? 3 : 2);
  if (guess.defined()) {
    const AnyTensor shifted = x - guess;
    const AnyTensor miss = mean_over(axes, shifted);
    results[1] = map(Fn::relu, mean_over(axes, square(shifted)) - square(miss));
    results[2] = guess + miss;
  } else if (centers) {
    results[2] = mean_over(axes, x);
  }
  if (centers) x = std::move(x) - results[2];
  if (!guess.defined()) results[1] = mean_over(axes, square(x));
  AnyTensor y = std::move(x) * map(Fn::rsqrt, results[1] + eps);
  if (has_weight) y = std::move(y) * widen(std::move(inputs[1]));
  if (has_bias) y = std::move(y) + widen(std::move(inputs.back()));
  results[0] = cast(std::move(y), dtype);
  return results;
}

ResultSpecs NormalizeGrad::results(Specs inputs) const {
  return {is_of_weight ? *inputs.back() : *inputs[1]};
}

AnyTensors NormalizeGrad::define(AnyTensors& inputs) const {
  const DType dtype = inputs[1].dtype();
  AnyTensor g = widen(std::move(inputs[0]));
  AnyTensor x = widen(std::move(inputs[1]));
  const AnyTensor scale = map(Fn::rsqrt, inputs[2] + norm.eps);
  const AnyTensor unit = (norm.centers ? std::move(x) - inputs[3] : std::move(x)) * scale;
  if (is_of_weight)
    return AnyTensors::of(cast(sum_to(std::move(g) * unit, inputs.back().shape()), inputs.back().dtype()));

  if (norm.has_weight) g = std::move(g) * widen(inputs.back());
  const AnyTensor along_unit = mean_over(norm.axes, g * unit);
  if (norm.centers) g = g - mean_over(norm.axes, g);
  return AnyTensors::of(cast((std::move(g) - unit * along_unit) * scale, dtype));
}

}  // namespace kiln::ops
