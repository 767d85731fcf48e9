#pragma once

#include <cstdint>
#include <optional>

#include "kiln/array/forward.hpp"
#include "kiln/tensor/operators.hpp"

// A position that is out of range is reported as for `gather`.
namespace kiln {

enum class ScatterReduction : std::uint8_t { sum, prod, mean, amax, amin };

namespace detail {

AnyTensor take(const AnyTensor& x, const AnyTensor& index);
AnyTensor take_along_dim(const AnyTensor& x, const AnyTensor& indices, std::optional<std::int64_t> dim);
AnyTensor index_copy(const AnyTensor& x, std::int64_t dim, const AnyTensor& index, const AnyTensor& source);
AnyTensor index_fill(const AnyTensor& x, std::int64_t dim, const AnyTensor& index, const Operand& value);
AnyTensor masked_scatter(const AnyTensor& x, const AnyTensor& mask, const AnyTensor& source);
AnyTensor scatter_reduce(const AnyTensor& x, std::int64_t dim, const AnyTensor& index,
                         const AnyTensor& source, ScatterReduction reduce, bool include_self);
AnyTensor index_reduce(const AnyTensor& x, std::int64_t dim, const AnyTensor& index, const AnyTensor& source,
                       ScatterReduction reduce, bool include_self);

}  // namespace detail

/// The elements at row-major positions, which may count from the end.
template <class B>
Tensor<B> take(const Tensor<B>& x, const Tensor<B>& index) {
  return detail::forward<B>(detail::take, x, index);
}

/// `gather` in which x and `indices` broadcast. Without `dim` both are flattened.
template <class B>
Tensor<B> take_along_dim(const Tensor<B>& x, const Tensor<B>& indices, std::optional<std::int64_t> dim = {}) {
  return detail::forward<B>(detail::take_along_dim, x, indices, dim);
}

/// For `dim` 0: x after `x[index[i]] = source[i]`.
template <class B>
Tensor<B> index_copy(const Tensor<B>& x, std::int64_t dim, const Tensor<B>& index, const Tensor<B>& source) {
  return detail::forward<B>(detail::index_copy, x, dim, index, source);
}

/// For `dim` 0: x after `x[index[i]] = value`, which is a number or has no axes.
template <class B, detail::OperandOn<B> Y>
Tensor<B> index_fill(const Tensor<B>& x, std::int64_t dim, const Tensor<B>& index, const Y& value) {
  return detail::forward<B>(detail::index_fill, x, dim, index, value);
}

/// x with the first elements of `source`, in row-major order, where `mask` holds. It does not wait for the
/// device.
template <class B>
Tensor<B> masked_scatter(const Tensor<B>& x, const Tensor<B>& mask, const Tensor<B>& source) {
  return detail::forward<B>(detail::masked_scatter, x, mask, source);
}

/// `scatter_add` with another reduction. Without `include_self`, an element of x counts only where nothing
/// else arrives. Ties of `amax` and `amin` share the gradient.
template <class B>
Tensor<B> scatter_reduce(const Tensor<B>& x, std::int64_t dim, const Tensor<B>& index,
                         const Tensor<B>& source, ScatterReduction reduce, bool include_self = true) {
  return detail::forward<B>(detail::scatter_reduce, x, dim, index, source, reduce, include_self);
}

/// `index_add` with the reductions of `scatter_reduce`.
template <class B>
Tensor<B> index_reduce(const Tensor<B>& x, std::int64_t dim, const Tensor<B>& index, const Tensor<B>& source,
                       ScatterReduction reduce, bool include_self = true) {
  return detail::forward<B>(detail::index_reduce, x, dim, index, source, reduce, include_self);
}

}  // namespace kiln
