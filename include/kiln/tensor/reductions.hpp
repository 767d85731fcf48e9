#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "kiln/tensor/tensor.hpp"

// Each function reduces over `dims`, or over all axes if that is empty. With `keepdim` those axes stay, with
// size 1.
namespace kiln {
namespace detail {

template <class B>
Tensor<B> reduce(ops::Reduce::Kind kind, Tensor<B>& x, const Axes& dims, bool keepdim) {
  return typed<B>(reduce(kind, erase(std::move(x)), dims, keepdim));
}

}  // namespace detail

/// The sum. Integers and bools give i64; half types accumulate in f32.
template <class B>
Tensor<B> sum(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::reduce(ops::Reduce::Kind::sum, x, dims, keepdim);
}

/// The mean of a floating tensor.
template <class B>
Tensor<B> mean(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::reduce(ops::Reduce::Kind::mean, x, dims, keepdim);
}

/// The largest element, or NaN if there is one. Ties share the gradient evenly.
template <class B>
Tensor<B> amax(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::reduce(ops::Reduce::Kind::max, x, dims, keepdim);
}

/// The smallest element, or NaN if there is one. Ties share the gradient evenly.
template <class B>
Tensor<B> amin(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::reduce(ops::Reduce::Kind::min, x, dims, keepdim);
}

/// The i64 position of the first largest element or NaN along `dim`; without `dim`, in the flattened tensor.
template <class B>
Tensor<B> argmax(Tensor<B> x, std::optional<std::int64_t> dim = {}, bool keepdim = false) {
  return detail::reduce(ops::Reduce::Kind::argmax, x, dim ? Axes(*dim) : Axes(), keepdim);
}

/// The i64 position of the first smallest element or NaN along `dim`; without `dim`, in the flattened tensor.
template <class B>
Tensor<B> argmin(Tensor<B> x, std::optional<std::int64_t> dim = {}, bool keepdim = false) {
  return detail::reduce(ops::Reduce::Kind::argmin, x, dim ? Axes(*dim) : Axes(), keepdim);
}

/// Whether no element is zero.
template <class B>
Tensor<B> all(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::typed<B>(detail::all(detail::erase(std::move(x)), dims, keepdim));
}

/// Whether some element is not zero.
template <class B>
Tensor<B> any(Tensor<B> x, const Axes& dims = {}, bool keepdim = false) {
  return detail::typed<B>(detail::any(detail::erase(std::move(x)), dims, keepdim));
}

}  // namespace kiln
