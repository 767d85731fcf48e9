#pragma once

#include <cstdint>

#include "kiln/ops/any_tensor.hpp"

// A sparse linear map along one axis, which resizes, pools and samples images. It is three primitives:
//
//   resample              (x, positions, weights) -> the result
//   resample_grad         (the result's gradient, positions, weights) -> the gradient of x
//   resample_weight_grad  (the result's gradient, positions, x) -> the gradient of the weights
//
// Their parameters are the axis, counted from the end, and the size of x along it.
namespace kiln::detail {

/// The position of a term that is left out.
inline constexpr std::int64_t absent_term = -1;

/// Output `q` along `axis` is the sum over the taps `t` of `weights[..., t, q] * x[positions[..., t, q]]`.
/// The tables' leading axes are the first ones of x, and the positions are i64 and in range. x and the
/// weights have one compute type.
AnyTensor resample(AnyTensor x, int axis, AnyTensor positions, AnyTensor weights);

}  // namespace kiln::detail
