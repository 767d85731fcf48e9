#pragma once

#include <cstdint>

#include "kiln/array/forward.hpp"

namespace kiln {
namespace detail {

AnyTensor threshold(const AnyTensor& x, double threshold, double value);
AnyTensor hardshrink(const AnyTensor& x, double lambd);
AnyTensor softshrink(const AnyTensor& x, double lambd);
AnyTensor tanhshrink(const AnyTensor& x);
AnyTensor softmin(const AnyTensor& x, std::int64_t dim);
AnyTensor alpha_dropout(const AnyTensor& x, double p, bool training);
AnyTensor drop_channels(int rank, const AnyTensor& x, double p, bool training);

}  // namespace detail

/// x where it exceeds `threshold`, and else `value`.
template <class B>
Tensor<B> threshold(const Tensor<B>& x, double threshold, double value) {
  return detail::forward<B>(detail::threshold, x, threshold, value);
}

/// x where its size exceeds `lambd`, and else 0.
template <class B>
Tensor<B> hardshrink(const Tensor<B>& x, double lambd = 0.5) {
  return detail::forward<B>(detail::hardshrink, x, lambd);
}

/// x moved towards 0 by `lambd`, and no further.
template <class B>
Tensor<B> softshrink(const Tensor<B>& x, double lambd = 0.5) {
  return detail::forward<B>(detail::softshrink, x, lambd);
}

/// `x - tanh(x)`.
template <class B>
Tensor<B> tanhshrink(const Tensor<B>& x) {
  return detail::forward<B>(detail::tanhshrink, x);
}

/// `softmax(-x, dim)`.
template <class B>
Tensor<B> softmin(const Tensor<B>& x, std::int64_t dim) {
  return detail::forward<B>(detail::softmin, x, dim);
}

/// `dropout` of whole channels of [N, C, spatial...] or [C, spatial...].
template <class B>
Tensor<B> dropout1d(const Tensor<B>& x, double p = 0.5, bool training = true) {
  return detail::forward<B>(detail::drop_channels, 1, x, p, training);
}
template <class B>
Tensor<B> dropout2d(const Tensor<B>& x, double p = 0.5, bool training = true) {
  return detail::forward<B>(detail::drop_channels, 2, x, p, training);
}
template <class B>
Tensor<B> dropout3d(const Tensor<B>& x, double p = 0.5, bool training = true) {
  return detail::forward<B>(detail::drop_channels, 3, x, p, training);
}

/// The dropout that keeps a mean of 0 and a variance of 1, for networks with `selu`.
template <class B>
Tensor<B> alpha_dropout(const Tensor<B>& x, double p = 0.5, bool training = false) {
  return detail::forward<B>(detail::alpha_dropout, x, p, training);
}

}  // namespace kiln
