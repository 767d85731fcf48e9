#pragma once

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// The `order`-th derivative of `decay^lags` with respect to the decay [H], as [H, ...]. The lags are
/// non-negative whole numbers of the decay's dtype.
AnyTensor decay_weights(const AnyTensor& decay, const AnyTensor& lags, int order = 0);

/// `(weights * a)^T @ b` and `weights * (a @ b)`, with one weight for each row of a. Both functions scale
/// whichever tensor is smaller. Undefined weights count as ones.
AnyTensor weighted_outer_sum(AnyTensor a, AnyTensor b, const AnyTensor& weights);
AnyTensor weighted_product(AnyTensor a, AnyTensor b, const AnyTensor& weights);

}  // namespace kiln::detail
