#pragma once

namespace kiln::detail {

/// `count / group`, rounded up, for a non-negative count.
template <class T>
constexpr T ceil_div(T count, T group) {
  return count / group + (count % group != 0 ? 1 : 0);
}

template <class T>
constexpr T round_up(T count, T step) {
  return ceil_div(count, step) * step;
}

}  // namespace kiln::detail
