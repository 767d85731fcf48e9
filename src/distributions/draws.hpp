#pragma once

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail::distributions {

// Each draws on the device of `like`, and in its dtype.
AnyTensor draw_normal(const AnyTensor& like, const Shape& shape);
/// From 0 up to but not including 1.
AnyTensor draw_uniform(const AnyTensor& like, const Shape& shape);
/// The logarithm of a gamma variate of rate 1, which would itself underflow at a small concentration.
AnyTensor draw_log_gamma(const AnyTensor& concentration, const Shape& shape);

}  // namespace kiln::detail::distributions
