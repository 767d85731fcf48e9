#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "kiln/array/forward.hpp"
#include "kiln/tensor/norms.hpp"

namespace kiln {

/// The options of `unfold` and `fold`.
struct PatchOptions {
  Sizes dilation = 1;
  Sizes padding = 0;
  Sizes stride = 1;
};

/// The options of `instance_norm`.
struct InstanceNormOptions {
  /// Whether to use each sample's own statistics, and to update the running ones.
  bool use_input_stats = true;
  double momentum = 0.1;
  double eps = 1e-5;
};

namespace detail {

AnyTensor fold(const AnyTensor& columns, const Sizes& output_size, const Sizes& kernel_size,
               const PatchOptions& options);
AnyTensor channel_shuffle(const AnyTensor& x, std::int64_t groups);
AnyTensor local_response_norm(const AnyTensor& x, std::int64_t size, double alpha, double beta, double k);
AnyTensor patches_of(const AnyTensor& x, const Sizes& kernel_size, const PatchOptions& options);
AnyTensor adaptive_max_pool(int rank, const AnyTensor& x, const Sizes& output_size);
Picked adaptive_max_pool_with_indices(int rank, const AnyTensor& x, const Sizes& output_size);
AnyTensor max_unpool(int rank, const AnyTensor& x, const AnyTensor& indices, const Sizes& output_size);
AnyTensor instance_norm(const AnyTensor& x, const AnyTensor& weight, const AnyTensor& bias, double eps);
void track_instances(const AnyTensor& x, const std::optional<AnyCell>& running_mean,
                     const std::optional<AnyCell>& running_var, double momentum);

}  // namespace detail

/// The patches of [N, C, H, W] or [C, H, W] as the columns of [N, C * kernel elements, patches].
template <class B>
Tensor<B> unfold(const Tensor<B>& x, const Sizes& kernel_size, const PatchOptions& options = {}) {
  return detail::forward<B>(detail::patches_of, x, kernel_size, options);
}

/// Adds the columns that `unfold` makes back into images of `output_size`.
template <class B>
Tensor<B> fold(const Tensor<B>& columns, const Sizes& output_size, const Sizes& kernel_size,
               const PatchOptions& options = {}) {
  return detail::forward<B>(detail::fold, columns, output_size, kernel_size, options);
}

/// The largest element of each of `output_size` windows along the spatial axes. A size of -1 keeps the axis.
template <class B>
Tensor<B> adaptive_max_pool1d(const Tensor<B>& x, const Sizes& output_size) {
  return detail::forward<B>(detail::adaptive_max_pool, 1, x, output_size);
}
template <class B>
Tensor<B> adaptive_max_pool2d(const Tensor<B>& x, const Sizes& output_size) {
  return detail::forward<B>(detail::adaptive_max_pool, 2, x, output_size);
}
template <class B>
Tensor<B> adaptive_max_pool3d(const Tensor<B>& x, const Sizes& output_size) {
  return detail::forward<B>(detail::adaptive_max_pool, 3, x, output_size);
}

/// Also returns the place of each maximum among its channel's flattened elements.
template <class B>
ValuesAndIndices<B> adaptive_max_pool1d_with_indices(const Tensor<B>& x, const Sizes& output_size) {
  return detail::forward<B>(detail::adaptive_max_pool_with_indices, 1, x, output_size);
}
template <class B>
ValuesAndIndices<B> adaptive_max_pool2d_with_indices(const Tensor<B>& x, const Sizes& output_size) {
  return detail::forward<B>(detail::adaptive_max_pool_with_indices, 2, x, output_size);
}
template <class B>
ValuesAndIndices<B> adaptive_max_pool3d_with_indices(const Tensor<B>& x, const Sizes& output_size) {
  return detail::forward<B>(detail::adaptive_max_pool_with_indices, 3, x, output_size);
}

/// Zeros of the spatial size `output_size`, with x at the `indices` that a max pool returned.
template <class B>
Tensor<B> max_unpool1d(const Tensor<B>& x, const Tensor<B>& indices, const Sizes& output_size) {
  return detail::forward<B>(detail::max_unpool, 1, x, indices, output_size);
}
template <class B>
Tensor<B> max_unpool2d(const Tensor<B>& x, const Tensor<B>& indices, const Sizes& output_size) {
  return detail::forward<B>(detail::max_unpool, 2, x, indices, output_size);
}
template <class B>
Tensor<B> max_unpool3d(const Tensor<B>& x, const Tensor<B>& indices, const Sizes& output_size) {
  return detail::forward<B>(detail::max_unpool, 3, x, indices, output_size);
}

/// The channels of [N, C, ...], taken in turn from each of `groups` groups.
template <class B>
Tensor<B> channel_shuffle(const Tensor<B>& x, std::int64_t groups) {
  return detail::forward<B>(detail::channel_shuffle, x, groups);
}

/// x [N, C, ...] over `(k + alpha * mean square)^beta`, where the mean is of `size` neighbouring channels.
template <class B>
Tensor<B> local_response_norm(const Tensor<B>& x, std::int64_t size, double alpha = 1e-4, double beta = 0.75,
                              double k = 1) {
  return detail::forward<B>(detail::local_response_norm, x, size, alpha, beta, k);
}

/// x [N, C, ...] normalized within each sample and channel. The other arguments are as for `batch_norm`.
template <class B>
Tensor<B> instance_norm(const Tensor<B>& x,
                        const std::type_identity_t<detail::RunningStatistic<B>>& running_mean = {},
                        const std::type_identity_t<detail::RunningStatistic<B>>& running_var = {},
                        const Tensor<B>& weight = {}, const Tensor<B>& bias = {},
                        const InstanceNormOptions& options = {}) {
  if (!options.use_input_stats)
    return batch_norm(x, running_mean, running_var, weight, bias, {.eps = options.eps});
  const Tensor<B> y = detail::forward<B>(detail::instance_norm, x, weight, bias, options.eps);
  if (running_mean.value.defined() || running_var.value.defined())
    detail::track_instances(detail::erase(x), running_mean.cell, running_var.cell, options.momentum);
  return y;
}

}  // namespace kiln
