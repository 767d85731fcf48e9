#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "kiln/array/forward.hpp"

namespace kiln {

namespace linalg {

/// A singular value counts as zero up to the larger of `atol` and `rtol` times the largest one.
struct Tolerance {
  double atol = 0;
  /// By default the dtype's epsilon times the longer side, or 0 if `atol` is positive.
  std::optional<double> rtol = {};
};

}  // namespace linalg

namespace detail::linalg {

using kiln::linalg::Tolerance;

AnyTensor solve(const AnyTensor& a, const AnyTensor& b, bool left);
std::array<AnyTensor, 2> solve_ex(const AnyTensor& a, const AnyTensor& b, bool left);
AnyTensor inv(const AnyTensor& a);
std::array<AnyTensor, 2> inv_ex(const AnyTensor& a);
AnyTensor solve_triangular(const AnyTensor& a, const AnyTensor& b, bool upper, bool left, bool unitriangular);
AnyTensor lu_solve(const AnyTensor& factors, const AnyTensor& pivots, const AnyTensor& b);
AnyTensor cholesky_solve(const AnyTensor& b, const AnyTensor& factor, bool upper);
AnyTensor cholesky_inverse(const AnyTensor& factor, bool upper);
AnyTensor pinv(const AnyTensor& a, const Tolerance& tolerance);
AnyTensor matrix_rank(const AnyTensor& a, const Tolerance& tolerance);
std::array<AnyTensor, 4> lstsq(const AnyTensor& a, const AnyTensor& b, std::optional<double> rcond);
AnyTensor matrix_power(const AnyTensor& a, std::int64_t n);
AnyTensor tensorinv(const AnyTensor& a, std::int64_t ind);
AnyTensor tensorsolve(const AnyTensor& a, const AnyTensor& b);

}  // namespace detail::linalg

namespace linalg {

/// `info` is the place, counted from 1, of the first pivot that is zero, or 0.
template <class B>
struct Solution {
  Tensor<B> result;
  Tensor<B> info;
};

/// `residuals` are the sums of squares if a has more rows than columns, and else empty.
template <class B>
struct LeastSquares {
  Tensor<B> solution;
  Tensor<B> residuals;
  Tensor<B> rank;
  Tensor<B> singular_values;
};

/// The x with `a x = b`, or with `x a = b` unless `left`. b holds vectors if it has one axis, or the shape of
/// a without the last. A singular matrix is an `Error`, except for `solve_ex`.
template <class B>
Tensor<B> solve(const Tensor<B>& a, const Tensor<B>& b, bool left = true) {
  return detail::forward<B>(detail::linalg::solve, a, b, left);
}
template <class B>
Solution<B> solve_ex(const Tensor<B>& a, const Tensor<B>& b, bool left = true) {
  return detail::forward_as<Solution<B>, B>(detail::linalg::solve_ex, a, b, left);
}

/// The inverse, which fails as `solve` does.
template <class B>
Tensor<B> inv(const Tensor<B>& a) {
  return detail::forward<B>(detail::linalg::inv, a);
}
template <class B>
Solution<B> inv_ex(const Tensor<B>& a) {
  return detail::forward_as<Solution<B>, B>(detail::linalg::inv_ex, a);
}

/// `solve` for matrices b, which reads one triangle of a, and with `unitriangular` takes its diagonal for
/// ones.
template <class B>
Tensor<B> solve_triangular(const Tensor<B>& a, const Tensor<B>& b, bool upper, bool left = true,
                           bool unitriangular = false) {
  return detail::forward<B>(detail::linalg::solve_triangular, a, b, upper, left, unitriangular);
}

/// `solve` and `inv` from the factors of `lu_factor` or of `cholesky`.
template <class B>
Tensor<B> lu_solve(const Tensor<B>& factors, const Tensor<B>& pivots, const Tensor<B>& b) {
  return detail::forward<B>(detail::linalg::lu_solve, factors, pivots, b);
}
template <class B>
Tensor<B> cholesky_solve(const Tensor<B>& b, const Tensor<B>& factor, bool upper = false) {
  return detail::forward<B>(detail::linalg::cholesky_solve, b, factor, upper);
}
template <class B>
Tensor<B> cholesky_inverse(const Tensor<B>& factor, bool upper = false) {
  return detail::forward<B>(detail::linalg::cholesky_inverse, factor, upper);
}

/// The Moore-Penrose inverse, and the number of singular values that count.
template <class B>
Tensor<B> pinv(const Tensor<B>& a, const Tolerance& tolerance = {}) {
  return detail::forward<B>(detail::linalg::pinv, a, tolerance);
}
template <class B>
Tensor<B> matrix_rank(const Tensor<B>& a, const Tolerance& tolerance = {}) {
  return detail::forward<B>(detail::linalg::matrix_rank, a, tolerance);
}

/// The x of least norm among those that minimize that of `a x - b`. `rcond` is the `rtol` of `pinv`.
template <class B>
LeastSquares<B> lstsq(const Tensor<B>& a, const Tensor<B>& b, std::optional<double> rcond = {}) {
  return detail::forward_as<LeastSquares<B>, B>(detail::linalg::lstsq, a, b, rcond);
}

/// a multiplied by itself `n` times, or its inverse if `n` is negative.
template <class B>
Tensor<B> matrix_power(const Tensor<B>& a, std::int64_t n) {
  return detail::forward<B>(detail::linalg::matrix_power, a, n);
}

/// The inverse of a for `tensordot` over `ind` axes, and the x for which `tensordot(a, x, x.rank())` is b.
template <class B>
Tensor<B> tensorinv(const Tensor<B>& a, std::int64_t ind = 2) {
  return detail::forward<B>(detail::linalg::tensorinv, a, ind);
}
template <class B>
Tensor<B> tensorsolve(const Tensor<B>& a, const Tensor<B>& b) {
  return detail::forward<B>(detail::linalg::tensorsolve, a, b);
}

}  // namespace linalg
}  // namespace kiln
