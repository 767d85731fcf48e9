#pragma once

#include "core/scoped_value.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {

/// Set while this thread calls the slice of `estimate_of_first_sample`.
inline constinit thread_local bool is_estimating = false;

/// The first sample of x, perhaps rounded otherwise. A queue may compute it ahead of the rest of x, so that
/// what follows from it is at hand in the epilogue of x's product.
inline AnyTensor estimate_of_first_sample(const AnyTensor& x) {
  const ScopedValue<bool> estimating(is_estimating, true);
  return slice(x, 0, 0, 1, 1);
}

}  // namespace kiln::detail
