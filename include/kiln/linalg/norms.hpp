#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "kiln/array/distances.hpp"
#include "kiln/array/forward.hpp"
#include "kiln/array/products.hpp"
#include "kiln/tensor/matmul.hpp"

namespace kiln {

namespace linalg {

/// Which norm of a matrix: "fro", "nuc", or 1, 2 or infinity with either sign.
struct NormOrder {
  NormOrder(double given) : number(given) {}
  NormOrder(int given) : number(given) {}
  NormOrder(const char* given) : name(given) {}

  double number = 0;
  std::string name;
};

}  // namespace linalg

namespace detail::linalg {

using kiln::linalg::NormOrder;

AnyTensor matrix_norm(const AnyTensor& a, const NormOrder& ord, const Axes& dims, bool keepdim);
AnyTensor any_norm(const AnyTensor& x, const std::optional<NormOrder>& ord, const Axes& dims, bool keepdim);
AnyTensor cond(const AnyTensor& a, const NormOrder& ord);
AnyTensor vecdot(const AnyTensor& a, const AnyTensor& b, std::int64_t dim);
AnyTensor multi_dot(const AnyTensors& factors);
AnyTensor vander(const AnyTensor& x, std::optional<std::int64_t> columns);

}  // namespace detail::linalg

namespace linalg {

/// The norm of the elements along `dims`, or of all. Its gradient at zero is zero.
template <class B>
Tensor<B> vector_norm(const Tensor<B>& x, double ord = 2, const Axes& dims = {}, bool keepdim = false) {
  return kiln::norm(x, ord, dims, keepdim);
}

/// The norms of the matrices in the two `dims`.
template <class B>
Tensor<B> matrix_norm(const Tensor<B>& a, const NormOrder& ord = "fro", const Axes& dims = {-2, -1},
                      bool keepdim = false) {
  return detail::forward<B>(detail::linalg::matrix_norm, a, ord, dims, keepdim);
}

/// A `vector_norm` over one axis or a `matrix_norm` over two. Without `ord` it is the root of the sum of
/// squares.
template <class B>
Tensor<B> norm(const Tensor<B>& x, const std::optional<NormOrder>& ord = {}, const Axes& dims = {},
               bool keepdim = false) {
  return detail::forward<B>(detail::linalg::any_norm, x, ord, dims, keepdim);
}

/// The norm of a times that of its inverse.
template <class B>
Tensor<B> cond(const Tensor<B>& a, const NormOrder& ord = 2) {
  return detail::forward<B>(detail::linalg::cond, a, ord);
}

/// The sums of the products along `dim`, with a conjugated.
template <class B>
Tensor<B> vecdot(const Tensor<B>& a, const Tensor<B>& b, std::int64_t dim = -1) {
  return detail::forward<B>(detail::linalg::vecdot, a, b, dim);
}

/// The product of a chain of matrices, in the order that takes the fewest operations. Its ends may be
/// vectors.
template <class B>
Tensor<B> multi_dot(const std::vector<Tensor<B>>& factors) {
  return detail::forward<B>(detail::linalg::multi_dot, factors);
}
template <class B>
Tensor<B> multi_dot(std::initializer_list<Tensor<B>> factors) {
  return multi_dot(std::vector(factors));
}

/// The powers of x from 0 up to but not including `columns`, along a new last axis.
template <class B>
Tensor<B> vander(const Tensor<B>& x, std::optional<std::int64_t> columns = {}) {
  return detail::forward<B>(detail::linalg::vander, x, columns);
}

/// `kiln::diagonal` of the last two axes.
template <class B>
Tensor<B> diagonal(const Tensor<B>& a, std::int64_t offset = 0) {
  return kiln::diagonal(a, offset, -2, -1);
}

using kiln::cross;
using kiln::matmul;

}  // namespace linalg
}  // namespace kiln
