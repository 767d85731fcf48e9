#pragma once

#include <cstdint>
#include <optional>

#include "kiln/ops/functions.hpp"

// The compiled bodies of the reductions that are more than one `reduce`, of the scans and of the sorts.
namespace kiln::detail {

/// Elements that an op picked along an axis, and their positions there.
struct Picked {
  AnyTensor values;
  AnyTensor indices;
};

/// `var`, or `std` if `root` is set.
AnyTensor variance(AnyTensor x, const Axes& dims, double correction, bool keepdim, bool root);
AnyTensor logsumexp(AnyTensor x, const Axes& dims, bool keepdim);
/// `max` or `min` along an axis.
Picked extreme(AnyTensor x, std::int64_t dim, bool keepdim, bool largest);
AnyTensor scan(ops::Scan::Kind kind, AnyTensor x, std::int64_t dim);

AnyTensor argsort(AnyTensor x, std::int64_t dim, bool descending);
/// `sort`, or `topk` if there is a `k`.
Picked sort(AnyTensor x, std::optional<std::int64_t> k, std::int64_t dim, bool descending);

}  // namespace kiln::detail
