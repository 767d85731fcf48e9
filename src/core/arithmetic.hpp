#pragma once

#include <cstdint>

namespace kiln::detail {

/// `count / group`, rounded up, for a non-negative count.
template <class T>
constexpr T ceil_div(T count, T group) {
  return count / group + (count % group != 0 ? 1 : 0);
}

/// The least multiple of `step` that is not below `count`.
template <class T>
constexpr T round_up(T count, T step) {
  return ceil_div(count, step) * step;
}

}  // namespace kiln::detail
