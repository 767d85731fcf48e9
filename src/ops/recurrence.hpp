#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// Null for any other op.
inline const Recurrence* recurrence_in(const ops::Op& op) {
  return std::get_if<Recurrence>(std::get_if<Composite>(&op));
}

/// The lengths that are worth telling apart for a query and a value of these shapes, the likeliest first.
std::vector<std::int64_t> chunk_lengths(const Shape& query, const Shape& value);

/// The `order`-th derivative of `decay^lags` with respect to the decay [H], as [H, ...]. The lags are whole
/// numbers from 0 on, of the decay's dtype.
AnyTensor decay_weights(const AnyTensor& decay, const AnyTensor& lags, int order = 0);

/// `(weights * a)^T @ b` and `weights * (a @ b)`, for a weight of each row of a. They scale whichever tensor
/// is smaller. Undefined weights are ones.
AnyTensor weighted_outer_sum(AnyTensor a, AnyTensor b, const AnyTensor& weights);
AnyTensor weighted_product(AnyTensor a, AnyTensor b, const AnyTensor& weights);

}  // namespace kiln::detail
