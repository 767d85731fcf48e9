#pragma once

#include <cstdint>
#include <utility>

#include "kiln/tensor/reductions.hpp"

// Every sort is stable: equal elements keep their order. NaN counts as larger than any number.
namespace kiln {

/// The elements in order along `dim`, and where they were.
template <class B>
ValuesAndIndices<B> sort(Tensor<B> x, std::int64_t dim = -1, bool descending = false) {
  return detail::typed_pair<B>(detail::sort(detail::erase(std::move(x)), {}, dim, descending));
}

/// The indices of `sort`.
template <class B>
Tensor<B> argsort(Tensor<B> x, std::int64_t dim = -1, bool descending = false) {
  return detail::typed<B>(detail::argsort(detail::erase(std::move(x)), dim, descending));
}

/// The `k` largest or smallest elements along `dim`, from the most extreme on, and where they were.
template <class B>
ValuesAndIndices<B> topk(Tensor<B> x, std::int64_t k, std::int64_t dim = -1, bool largest = true) {
  return detail::typed_pair<B>(detail::sort(detail::erase(std::move(x)), k, dim, largest));
}

/// Deleted so that a bool meant as the sort order is not taken for the axis, which comes first.
template <class B>
void sort(Tensor<B> x, detail::NoAxis auto dim) = delete;
template <class B>
void argsort(Tensor<B> x, detail::NoAxis auto dim) = delete;
template <class B>
void topk(Tensor<B> x, std::int64_t k, detail::NoAxis auto dim) = delete;

}  // namespace kiln
