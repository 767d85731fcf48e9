#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "kiln/ops/nn_functions.hpp"
#include "kiln/tensor/tensor.hpp"

namespace kiln {

/// x with more positions before and after its last axes: `{left, right, top, bottom, ...}`, the last axis
/// first. A negative amount takes positions away.
template <class B>
Tensor<B> pad(Tensor<B> x, const std::vector<std::int64_t>& amounts, const PadOptions& options = {}) {
  return detail::TensorAccess::wrap<B>(detail::pad(detail::erase(std::move(x)), amounts, options));
}

/// x [N, C, spatial...] with its 1 to 3 spatial axes resized: `interpolate(x, {.scale_factor = 2})`.
template <class B>
Tensor<B> interpolate(Tensor<B> x, const InterpolateOptions& options) {
  return detail::TensorAccess::wrap<B>(detail::interpolate(detail::take_cast_up(x), options));
}

/// The values of x [N, C, H, W] at the points of `grid` [N, Ho, Wo, 2], as [N, C, Ho, Wo]; or the same with
/// three spatial axes. A point is (x, y) or (x, y, z), each from -1 to 1 across the input, x along W.
template <class B>
Tensor<B> grid_sample(Tensor<B> x, Tensor<B> grid, const GridSampleOptions& options = {}) {
  return detail::typed<B>(detail::grid_sample(detail::take_cast_up(x), detail::take_cast_up(grid), options));
}

/// x [..., C * r * r, H, W] rearranged into [..., C, H * r, W * r].
template <class B>
Tensor<B> pixel_shuffle(Tensor<B> x, std::int64_t upscale_factor) {
  return detail::typed<B>(detail::pixel_shuffle(detail::erase(std::move(x)), upscale_factor));
}

/// The inverse of `pixel_shuffle`.
template <class B>
Tensor<B> pixel_unshuffle(Tensor<B> x, std::int64_t downscale_factor) {
  return detail::typed<B>(detail::pixel_unshuffle(detail::erase(std::move(x)), downscale_factor));
}

}  // namespace kiln
