#include <algorithm>
#include <cmath>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "functions/resample.hpp"
#include "kiln/ops/nn_functions.hpp"

// Each mode is separable, so the spatial axes are resampled one after the other.
namespace kiln::detail {
namespace {

constexpr std::string_view op = "interpolate";

struct Stretch {
  std::int64_t inputs;
  std::int64_t outputs;
  /// The distance between two outputs, in inputs.
  double step;
};

/// Computes positions in f32, as PyTorch does for every dtype, since rounding decides which element is taken.
Resampling nearest(const Stretch& axis, bool is_exact) {
  Resampling map(op, axis.inputs, axis.outputs, 1);
  for (std::int64_t output = 0; output < axis.outputs; ++output) {
    const float position =
        (static_cast<float>(output) + (is_exact ? 0.5F : 0)) * static_cast<float>(axis.step);
    map.set(output, 0, static_cast<std::int64_t>(position), 1.0);
  }
  return map;
}

Resampling smooth(const Stretch& axis, bool is_cubic, bool aligns_corners) {
  const std::int64_t reach = is_cubic ? 2 : 1;
  Resampling map(op, axis.inputs, axis.outputs, 2 * reach);
  for (std::int64_t output = 0; output < axis.outputs; ++output) {
    const auto index = static_cast<double>(output);
    const double position = aligns_corners ? index * axis.step : (index + 0.5) * axis.step - 0.5;
    const std::int64_t first = static_cast<std::int64_t>(std::floor(position)) + 1 - reach;
    for (std::int64_t input = first; input < first + 2 * reach; ++input) {
      map.set(output, input - first, input,
              filter_weight(std::abs(position - static_cast<double>(input)), is_cubic, usual_sharpness));
    }
  }
  return map;
}

/// The filter is as wide as an output's share of the input, is cut off at the ends, and sums to 1.
Resampling antialiased(const Stretch& axis, bool is_cubic) {
  const double width = std::max(axis.step, 1.0);
  const double reach = (is_cubic ? 2 : 1) * width;
  Resampling map(op, axis.inputs, axis.outputs, 2 * static_cast<std::int64_t>(std::ceil(reach)) + 1);
  for (std::int64_t output = 0; output < axis.outputs; ++output) {
    const double centre = (static_cast<double>(output) + 0.5) * axis.step;
    const std::int64_t first = std::max<std::int64_t>(std::llround(centre - reach), 0);
    const std::int64_t end = std::min<std::int64_t>(std::llround(centre + reach), axis.inputs);
    const auto weight = [&](std::int64_t input) {
      return filter_weight(std::abs(static_cast<double>(input) + 0.5 - centre) / width, is_cubic,
                           pillow_sharpness);
    };
    double total = 0;
    for (std::int64_t input = first; input < end; ++input) total += weight(input);
    for (std::int64_t input = first; input < end; ++input)
      map.set(output, input - first, input, weight(input) / total);
  }
  return map;
}

bool picks(Interpolation mode) {
  return mode == Interpolation::nearest || mode == Interpolation::nearest_exact;
}

void check(const AnyTensor& x, const InterpolateOptions& options) {
  using enum Interpolation;
  const int rank = x.rank() - 2;
  if (rank < 1 || rank > 3 || sub_shape(x.shape(), 2, x.rank()).numel() == 0)
    fail("interpolate: expected an input [N, C, ...] with 1 to 3 spatial axes that are not empty, got {}",
         x.shape());
  const Interpolation mode = options.mode;
  if (!picks(mode) && !is_floating(x.dtype()))
    fail("interpolate: only the nearest modes take a {} input", x.dtype());
  if (picks(mode) || mode == area) {
    if (options.align_corners || options.antialias)
      fail("interpolate: align_corners and antialias are for the linear and cubic modes");
  } else if (const int expected = mode == linear ? 1 : 2 + static_cast<int>(mode == trilinear);
             rank != expected) {
    fail("interpolate: the mode is for {} spatial axes, got an input of shape {}", expected, x.shape());
  }
  const auto factors = std::ssize(options.scale_factor.factors);
  if ((options.size.rank() == 0) == (factors == 0))
    fail("interpolate: expected either a size or a scale factor");
  if (factors > 1 && factors != rank)
    fail("interpolate: expected one scale factor or one for each of {} axes, got {}", rank, factors);
}

Stretch stretch_of(const Shape& shape, int axis, const InterpolateOptions& options) {
  const auto inputs = static_cast<double>(shape[axis]);
  const std::vector<double>& factors = options.scale_factor.factors;
  const double factor = factors.empty() ? 0 : factors[factors.size() == 1 ? 0 : axis - 2];
  const double outputs =
      factors.empty() ? static_cast<double>(per_axis(op, "size", options.size, shape.rank() - 2, 1)[axis - 2])
                      : std::floor(inputs * factor);
  if (!(outputs >= 1 && outputs <= 0x1p30))
    fail("interpolate: expected a size from 1 to 2^30, got {} times {}", inputs, factor);

  double step = factors.empty() || options.recompute_scale_factor ? inputs / outputs : 1 / factor;
  // PyTorch copies or doubles the pixels of an image's axis whenever its size stays or doubles.
  if (options.mode == Interpolation::nearest && shape.rank() == 4 &&
      (outputs == inputs || outputs == 2 * inputs))
    step = inputs / outputs;
  if (options.align_corners) step = outputs > 1 ? (inputs - 1) / (outputs - 1) : 0;
  return {shape[axis], static_cast<std::int64_t>(outputs), step};
}

AnyTensor resize(AnyTensor x, int axis, const InterpolateOptions& options) {
  const Stretch stretch = stretch_of(x.shape(), axis, options);
  const bool is_cubic = options.mode == Interpolation::bicubic;
  if (options.mode == Interpolation::area) return adaptive_mean(op, std::move(x), axis, stretch.outputs);
  if (picks(options.mode))
    return nearest(stretch, options.mode == Interpolation::nearest_exact).apply(std::move(x), axis);
  // PyTorch copies an axis that keeps its size, whatever the factor, except in plain bicubic mode.
  if (stretch.inputs == stretch.outputs && (stretch.step == 1 || !is_cubic || options.antialias)) return x;
  const Resampling map =
      options.antialias ? antialiased(stretch, is_cubic) : smooth(stretch, is_cubic, options.align_corners);
  return map.apply(std::move(x), axis);
}

}  // namespace

AnyTensor interpolate(AnyTensor x, const InterpolateOptions& options) {
  check(x, options);
  const DType dtype = x.dtype();
  if (!picks(options.mode)) x = widen(std::move(x));
  for (int axis = x.rank() - 1; axis >= 2; --axis) x = resize(std::move(x), axis, options);
  return cast(std::move(x), dtype);
}

}  // namespace kiln::detail
