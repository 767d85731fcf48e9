#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "functions/resample.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/composite/resample.hpp"

namespace kiln::detail {
namespace {

/// What the points of the grid read. Each tensor is [N, taps, points].
struct Taps {
  /// Row-major in the spatial axes so far, and 0 where the tap is outside.
  AnyTensor positions;
  AnyTensor weights;
  AnyTensor is_inside;
};

/// `coordinate`, in elements, brought into an axis of `size` as the padding says.
AnyTensor padded(AnyTensor coordinate, std::int64_t size, const GridSampleOptions& options) {
  if (options.padding_mode == GridPadding::zeros) return coordinate;
  const auto last = static_cast<double>(size - 1);
  if (options.padding_mode == GridPadding::reflection && size > 1) {
    const double margin = options.align_corners ? 0 : 0.5;
    const double span = last + 2 * margin;
    const AnyTensor distance = map(Fn::abs, std::move(coordinate) + margin);
    const AnyTensor phase = distance - map(Fn::floor, distance / (2 * span)) * (2 * span);
    coordinate = where(map(Fn::lt, phase, span), phase, 2 * span - phase) - margin;
  }
  // Not a clamp, since the ends themselves have no gradient.
  return where(map(Fn::le, coordinate, 0), 0, where(map(Fn::ge, coordinate, last), last, coordinate));
}

/// The taps along one axis, from coordinates [N, 1, points] that run from -1 to 1.
Taps taps_along(AnyTensor coordinate, std::int64_t size, const GridSampleOptions& options) {
  const auto length = static_cast<double>(size);
  coordinate = options.align_corners ? (std::move(coordinate) + 1) * ((length - 1) / 2)
                                     : (std::move(coordinate) + 1) * (length / 2) - 0.5;
  const bool is_cubic = options.mode == Interpolation::bicubic;
  if (!is_cubic) coordinate = padded(std::move(coordinate), size, options);

  AnyTensor places;
  AnyTensors weights;
  if (options.mode == Interpolation::nearest) {
    places = map(Fn::round, std::move(coordinate));
    // A weight of 1 that depends on the grid, so that the grid's gradient is zero rather than missing.
    weights.push_back(map(Fn::sign, map(Fn::abs, places) + 1));
  } else {
    const AnyTensor below = map(Fn::floor, coordinate);
    const AnyTensor t = std::move(coordinate) - below;
    weights =
        is_cubic
            ? AnyTensors{cubic_beyond_one(t + 1, usual_sharpness), cubic_within_one(t, usual_sharpness),
                         cubic_within_one(1 - t, usual_sharpness), cubic_beyond_one(2 - t, usual_sharpness)}
            : AnyTensors{1 - t, t};
    const std::int64_t reach = is_cubic ? 2 : 1;
    places = below + unsqueeze(arange(t.executor(), 1 - reach, 1 + reach, 1, t.dtype()), 1);
    if (is_cubic) places = padded(std::move(places), size, options);
  }
  const AnyTensor is_inside = map(Fn::bitwise_and, map(Fn::ge, places, 0), map(Fn::lt, places, length));
  return {cast(where(is_inside, places, 0), DType::i64), cat(weights, 1), is_inside};
}

/// Each tap of `outer` with each tap of `inner`, whose axis has `size` elements.
Taps product(const Taps& outer, const Taps& inner, std::int64_t size) {
  const auto pair = [](Fn fn, AnyTensor a, AnyTensor b) {
    return flatten(map(fn, unsqueeze(std::move(a), 2), unsqueeze(std::move(b), 1)), 1, 2);
  };
  return {pair(Fn::add, outer.positions * size, inner.positions), pair(Fn::mul, outer.weights, inner.weights),
          pair(Fn::bitwise_and, outer.is_inside, inner.is_inside)};
}

void check(const AnyTensor& x, const AnyTensor& grid, Interpolation mode) {
  const int rank = x.rank() - 2;
  if ((rank != 2 && rank != 3) || sub_shape(x.shape(), 2, x.rank()).numel() == 0)
    fail("grid_sample: expected an input [N, C, ...] with 2 or 3 spatial axes that are not empty, got {}",
         x.shape());
  if (grid.rank() != x.rank() || grid.shape()[0] != x.shape()[0] || grid.shape()[-1] != rank) {
    fail("grid_sample: an input of shape {} needs a grid [{}, ..., {}] with {} axes, got {}", x.shape(),
         x.shape()[0], rank, x.rank(), grid.shape());
  }
  if (!is_floating(x.dtype()) || compute_type(grid.dtype()) != compute_type(x.dtype()))
    fail("grid_sample: expected an input and a grid of one floating dtype, got {} and {}", x.dtype(),
         grid.dtype());
  if (mode != Interpolation::bilinear && mode != Interpolation::nearest &&
      (mode != Interpolation::bicubic || rank != 2))
    fail("grid_sample: expected the mode bilinear or nearest, or bicubic with 2 spatial axes");
}

}  // namespace

AnyTensor grid_sample(AnyTensor x, AnyTensor grid, const GridSampleOptions& options) {
  check(x, grid, options.mode);
  const auto [shape, dtype] = x.spec();
  const int rank = shape.rank() - 2;
  const Shape points = sub_shape(grid.shape(), 1, rank + 1);
  grid = reshape(widen(std::move(grid)), {shape[0], 1, points.numel(), rank});

  Taps taps;
  for (int axis = 0; axis < rank; ++axis) {
    // A point names the last axis first.
    const Taps next = taps_along(select(grid, -1, rank - 1 - axis), shape[axis + 2], options);
    taps = axis == 0 ? next : product(taps, next, shape[axis + 2]);
  }
  AnyTensor values = resample(flatten(widen(std::move(x)), 2, -1), 2,
                              where(taps.is_inside, taps.positions, absent_term), taps.weights);
  return cast(reshape(std::move(values), concat_shapes(sub_shape(shape, 0, 2), points)), dtype);
}

}  // namespace kiln::detail
