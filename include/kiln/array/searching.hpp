#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "kiln/array/forward.hpp"
#include "kiln/tensor/operators.hpp"

namespace kiln {

template <class B>
struct Unique {
  Tensor<B> values;
  /// For each element or slice of the input, the position of its value.
  Tensor<B> inverse_indices;
  Tensor<B> counts;
};

namespace detail {

AnyTensor searchsorted(const AnyTensor& sorted, const Operand& values, bool right);
AnyTensor isin(const AnyTensor& elements, const AnyTensor& test_elements, bool invert);
AnyTensor bincount(const AnyTensor& x, const AnyTensor& weights, std::int64_t minlength);
AnyTensor histc(const AnyTensor& x, std::int64_t bins, double min, double max);
AnyTensor count_nonzero(const AnyTensor& x, const Axes& dims);
std::array<AnyTensor, 3> distinct_slices(const AnyTensor& x, std::optional<std::int64_t> dim, bool sorts);

}  // namespace detail

/// For each of the `values`, the first position of the last axis of `sorted` at which inserting it keeps the
/// order, or the last such position with `right`. `sorted` is a vector, or has the leading axes of the
/// values.
template <class B, detail::OperandOn<B> Y>
Tensor<B> searchsorted(const Tensor<B>& sorted, const Y& values, bool right = false) {
  return detail::forward<B>(detail::searchsorted, sorted, values, right);
}

/// `searchsorted` with its arguments swapped.
template <class B>
Tensor<B> bucketize(const Tensor<B>& x, const Tensor<B>& boundaries, bool right = false) {
  return detail::forward<B>(detail::searchsorted, boundaries, x, right);
}

/// Whether each of the `elements` is among `test_elements`.
template <class B>
Tensor<B> isin(const Tensor<B>& elements, const Tensor<B>& test_elements, bool invert = false) {
  return detail::forward<B>(detail::isin, elements, test_elements, invert);
}

/// The distinct elements in ascending order, or the distinct slices along `dim`. Waits for the device to
/// learn their count.
template <class B>
Unique<B> unique(const Tensor<B>& x, std::optional<std::int64_t> dim = {}) {
  return detail::forward_as<Unique<B>, B>(detail::distinct_slices, x, dim, true);
}

/// `unique` for runs of equal neighbours.
template <class B>
Unique<B> unique_consecutive(const Tensor<B>& x, std::optional<std::int64_t> dim = {}) {
  return detail::forward_as<Unique<B>, B>(detail::distinct_slices, x, dim, false);
}

/// How often each number from 0 on occurs in a vector of integers, or the sum of their `weights`. Waits for
/// the device to learn the largest.
template <class B>
Tensor<B> bincount(const Tensor<B>& x, const Tensor<B>& weights = {}, std::int64_t minlength = 0) {
  return detail::forward<B>(detail::bincount, x, weights, minlength);
}

/// The counts in `bins` equal bins from `min` to `max`, in x's dtype. If those two are equal, x's own range
/// counts.
template <class B>
Tensor<B> histc(const Tensor<B>& x, std::int64_t bins = 100, double min = 0, double max = 0) {
  return detail::forward<B>(detail::histc, x, bins, min, max);
}

/// The i64 count of the elements that are not zero.
template <class B>
Tensor<B> count_nonzero(const Tensor<B>& x, const Axes& dims = {}) {
  return detail::forward<B>(detail::count_nonzero, x, dims);
}

/// `nonzero` under NumPy's name.
template <class B>
Tensor<B> argwhere(const Tensor<B>& x) {
  return detail::forward<B>(detail::nonzero, x);
}

}  // namespace kiln
