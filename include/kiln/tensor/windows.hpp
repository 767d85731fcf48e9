#pragma once

#include <utility>

#include "kiln/tensor/tensor.hpp"

// Inputs are [N, C, spatial...], or [C, spatial...] for one sample. A result may be stored channels-last,
// which shows only in speed.
namespace kiln {
namespace detail {

template <class B>
Tensor<B> conv(int rank, Tensor<B>& x, Tensor<B>& weight, Tensor<B>& bias, const ConvOptions& options) {
  return typed<B>(conv(rank, erase(std::move(x)), erase(std::move(weight)), erase(std::move(bias)), options));
}

}  // namespace detail

/// The cross-correlation of `x` with a weight [out channels, in channels / groups, kernel...], plus a bias
/// [out channels] unless that is undefined: `conv2d(x, weight, {}, {.stride = 2})`.
template <class B>
Tensor<B> conv1d(Tensor<B> x, Tensor<B> weight, Tensor<B> bias = {}, const ConvOptions& options = {}) {
  return detail::conv(1, x, weight, bias, options);
}
template <class B>
Tensor<B> conv2d(Tensor<B> x, Tensor<B> weight, Tensor<B> bias = {}, const ConvOptions& options = {}) {
  return detail::conv(2, x, weight, bias, options);
}
template <class B>
Tensor<B> conv3d(Tensor<B> x, Tensor<B> weight, Tensor<B> bias = {}, const ConvOptions& options = {}) {
  return detail::conv(3, x, weight, bias, options);
}

/// The largest element of each window, or NaN if there is one. On a tie the first takes the gradient.
template <class B>
Tensor<B> max_pool1d(Tensor<B> x, const Sizes& kernel_size, const MaxPoolOptions& options = {}) {
  return detail::typed<B>(detail::max_pool(1, detail::erase(std::move(x)), kernel_size, options));
}
template <class B>
Tensor<B> max_pool2d(Tensor<B> x, const Sizes& kernel_size, const MaxPoolOptions& options = {}) {
  return detail::typed<B>(detail::max_pool(2, detail::erase(std::move(x)), kernel_size, options));
}
template <class B>
Tensor<B> max_pool3d(Tensor<B> x, const Sizes& kernel_size, const MaxPoolOptions& options = {}) {
  return detail::typed<B>(detail::max_pool(3, detail::erase(std::move(x)), kernel_size, options));
}

}  // namespace kiln
