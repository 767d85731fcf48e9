#pragma once

#include <utility>

#include "kiln/ops/nn_functions.hpp"
#include "kiln/tensor/reductions.hpp"

// Inputs are [N, C, spatial...], or [C, spatial...] for one sample. A result may be stored channels-last,
// which shows only in speed.
namespace kiln {
namespace detail {

template <class B>
Tensor<B> conv(int rank, Tensor<B>& x, Tensor<B>& weight, Tensor<B>& bias, const ConvOptions& options) {
  return typed<B>(conv(rank, take_cast_down(x), take_cast_down(weight), take_cast_down(bias), options));
}

template <class B>
Tensor<B> conv_transpose(int rank, Tensor<B>& x, Tensor<B>& weight, Tensor<B>& bias,
                         const ConvTransposeOptions& options) {
  return typed<B>(
      conv_transpose(rank, take_cast_down(x), take_cast_down(weight), take_cast_down(bias), options));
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

/// The transpose of a convolution, which enlarges by the stride. The weight is [in channels, out channels /
/// groups, kernel...].
template <class B>
Tensor<B> conv_transpose1d(Tensor<B> x, Tensor<B> weight, Tensor<B> bias = {},
                           const ConvTransposeOptions& options = {}) {
  return detail::conv_transpose(1, x, weight, bias, options);
}
template <class B>
Tensor<B> conv_transpose2d(Tensor<B> x, Tensor<B> weight, Tensor<B> bias = {},
                           const ConvTransposeOptions& options = {}) {
  return detail::conv_transpose(2, x, weight, bias, options);
}
template <class B>
Tensor<B> conv_transpose3d(Tensor<B> x, Tensor<B> weight, Tensor<B> bias = {},
                           const ConvTransposeOptions& options = {}) {
  return detail::conv_transpose(3, x, weight, bias, options);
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

/// Max pooling that also returns each maximum's row-major position in its channel, or -1 if it is padding.
template <class B>
ValuesAndIndices<B> max_pool1d_with_indices(Tensor<B> x, const Sizes& kernel_size,
                                            const MaxPoolOptions& options = {}) {
  return detail::typed_pair<B>(
      detail::max_pool_with_indices(1, detail::erase(std::move(x)), kernel_size, options));
}
template <class B>
ValuesAndIndices<B> max_pool2d_with_indices(Tensor<B> x, const Sizes& kernel_size,
                                            const MaxPoolOptions& options = {}) {
  return detail::typed_pair<B>(
      detail::max_pool_with_indices(2, detail::erase(std::move(x)), kernel_size, options));
}
template <class B>
ValuesAndIndices<B> max_pool3d_with_indices(Tensor<B> x, const Sizes& kernel_size,
                                            const MaxPoolOptions& options = {}) {
  return detail::typed_pair<B>(
      detail::max_pool_with_indices(3, detail::erase(std::move(x)), kernel_size, options));
}

/// The mean of each window.
template <class B>
Tensor<B> avg_pool1d(Tensor<B> x, const Sizes& kernel_size, const AvgPoolOptions& options = {}) {
  return detail::typed<B>(detail::avg_pool(1, detail::erase(std::move(x)), kernel_size, options));
}
template <class B>
Tensor<B> avg_pool2d(Tensor<B> x, const Sizes& kernel_size, const AvgPoolOptions& options = {}) {
  return detail::typed<B>(detail::avg_pool(2, detail::erase(std::move(x)), kernel_size, options));
}
template <class B>
Tensor<B> avg_pool3d(Tensor<B> x, const Sizes& kernel_size, const AvgPoolOptions& options = {}) {
  return detail::typed<B>(detail::avg_pool(3, detail::erase(std::move(x)), kernel_size, options));
}

/// The means of as many windows as `output_size` asks for, spread evenly. A size of -1 keeps the input's.
template <class B>
Tensor<B> adaptive_avg_pool1d(Tensor<B> x, const Sizes& output_size) {
  return detail::TensorAccess::wrap<B>(
      detail::adaptive_avg_pool(1, detail::erase(std::move(x)), output_size));
}
template <class B>
Tensor<B> adaptive_avg_pool2d(Tensor<B> x, const Sizes& output_size) {
  return detail::TensorAccess::wrap<B>(
      detail::adaptive_avg_pool(2, detail::erase(std::move(x)), output_size));
}
template <class B>
Tensor<B> adaptive_avg_pool3d(Tensor<B> x, const Sizes& output_size) {
  return detail::TensorAccess::wrap<B>(
      detail::adaptive_avg_pool(3, detail::erase(std::move(x)), output_size));
}

}  // namespace kiln
