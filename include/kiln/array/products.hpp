#pragma once

#include <cstdint>
#include <string_view>

#include "kiln/array/forward.hpp"

// Under `Autocast`, those that are products of matrices run in its dtype.
namespace kiln {
namespace detail {

AnyTensor contract_ends(const AnyTensor& a, const AnyTensor& b, std::int64_t dims);
AnyTensor contract(const AnyTensor& a, const AnyTensor& b, const Axes& dims_a, const Axes& dims_b);
AnyTensor inner(const AnyTensor& a, const AnyTensor& b);
AnyTensor kron(const AnyTensor& a, const AnyTensor& b);
AnyTensor cross(const AnyTensor& a, const AnyTensor& b, std::int64_t dim);
AnyTensor trace_of(const AnyTensor& x);
AnyTensor dot_product(const AnyTensor& a, const AnyTensor& b, bool conjugates);
AnyTensor product_of_ranks(std::string_view op, const AnyTensor& a, const AnyTensor& b, int rank_a,
                           int rank_b);
AnyTensor add_scaled(const AnyTensor& x, const AnyTensor& product, Scalar beta, Scalar alpha);

}  // namespace detail

/// The sum of the products of two vectors. `vdot` conjugates the first.
template <class B>
Tensor<B> dot(const Tensor<B>& a, const Tensor<B>& b) {
  return detail::forward<B>(detail::dot_product, a, b, false);
}
template <class B>
Tensor<B> vdot(const Tensor<B>& a, const Tensor<B>& b) {
  return detail::forward<B>(detail::dot_product, a, b, true);
}

/// `matmul` that insists on two matrices, on a matrix and a vector, or on two batches of matrices.
template <class B>
Tensor<B> mm(const Tensor<B>& a, const Tensor<B>& b) {
  return detail::forward<B>(detail::product_of_ranks, "mm", a, b, 2, 2);
}
template <class B>
Tensor<B> mv(const Tensor<B>& a, const Tensor<B>& b) {
  return detail::forward<B>(detail::product_of_ranks, "mv", a, b, 2, 1);
}
template <class B>
Tensor<B> bmm(const Tensor<B>& a, const Tensor<B>& b) {
  return detail::forward<B>(detail::product_of_ranks, "bmm", a, b, 3, 3);
}

/// `beta * x + alpha * product`, for the product `mm`, `mv` or `bmm`. With a `beta` of 0, NaN in x is
/// ignored.
template <class B>
Tensor<B> addmm(const Tensor<B>& x, const Tensor<B>& a, const Tensor<B>& b, Scalar beta = 1,
                Scalar alpha = 1) {
  return detail::forward<B>(detail::add_scaled, x, mm(a, b), beta, alpha);
}
template <class B>
Tensor<B> addmv(const Tensor<B>& x, const Tensor<B>& a, const Tensor<B>& b, Scalar beta = 1,
                Scalar alpha = 1) {
  return detail::forward<B>(detail::add_scaled, x, mv(a, b), beta, alpha);
}
template <class B>
Tensor<B> baddbmm(const Tensor<B>& x, const Tensor<B>& a, const Tensor<B>& b, Scalar beta = 1,
                  Scalar alpha = 1) {
  return detail::forward<B>(detail::add_scaled, x, bmm(a, b), beta, alpha);
}

/// The sums of the products over the last `dims` axes of a and the first of b, or over `dims_a` and `dims_b`.
template <class B>
Tensor<B> tensordot(const Tensor<B>& a, const Tensor<B>& b, std::int64_t dims = 2) {
  return detail::forward<B>(detail::contract_ends, a, b, dims);
}
template <class B>
Tensor<B> tensordot(const Tensor<B>& a, const Tensor<B>& b, const Axes& dims_a, const Axes& dims_b) {
  return detail::forward<B>(detail::contract, a, b, dims_a, dims_b);
}

/// `tensordot` over the last axis of each.
template <class B>
Tensor<B> inner(const Tensor<B>& a, const Tensor<B>& b) {
  return detail::forward<B>(detail::inner, a, b);
}

/// The Kronecker product.
template <class B>
Tensor<B> kron(const Tensor<B>& a, const Tensor<B>& b) {
  return detail::forward<B>(detail::kron, a, b);
}

/// The cross products of the vectors of three along `dim`. The other axes broadcast.
template <class B>
Tensor<B> cross(const Tensor<B>& a, const Tensor<B>& b, std::int64_t dim = -1) {
  return detail::forward<B>(detail::cross, a, b, dim);
}

/// The sum of the diagonal of a matrix.
template <class B>
Tensor<B> trace(const Tensor<B>& x) {
  return detail::forward<B>(detail::trace_of, x);
}

}  // namespace kiln
