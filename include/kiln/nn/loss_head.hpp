#pragma once

#include <cstdint>
#include <utility>

#include "kiln/tensor/tensor.hpp"

namespace kiln {

template <class B = Default>
struct LinearCrossEntropyOptions {
  /// It is added to the logits.
  Tensor<B> linear_bias = {};
  /// A factor for each class's loss, as in `cross_entropy`.
  Tensor<B> weight = {};
  Reduction reduction = Reduction::mean;
  /// Samples of this class are ignored, and do not count towards the mean's divisor.
  std::int64_t ignore_index = -100;
  /// The share of each target that is spread evenly over all classes.
  double label_smoothing = 0;
  /// The most samples whose logits are in memory at once. 0 takes as many as have 2^27 logits.
  std::int64_t chunk_size = 0;
};

namespace detail {

struct LossHead {
  AnyTensor linear_weight;
  AnyTensor linear_bias;
  AnyTensor class_weight;
  Reduction reduction;
  std::int64_t ignore_index;
  double label_smoothing;
  std::int64_t chunk_size;
  bool is_differentiable;
};

AnyTensor linear_cross_entropy(const AnyTensor& input, const AnyTensor& target, const LossHead& head);

}  // namespace detail

/// The `cross_entropy` of `linear(input, linear_weight)`, for an input [..., in], a weight [classes, in] and
/// class numbers [...]. It holds the logits of one chunk of samples at a time, and backward computes them
/// again. Within a `checkpoint` or a function transform, backward holds them all.
template <class B>
Tensor<B> linear_cross_entropy(Tensor<B> input, Tensor<B> linear_weight, Tensor<B> target,
                               const LinearCrossEntropyOptions<B>& options = {}) {
  return detail::typed<B>(detail::linear_cross_entropy(
      detail::erase(std::move(input)), detail::erase(std::move(target)),
      {detail::erase(std::move(linear_weight)), detail::erase(options.linear_bias),
       detail::erase(options.weight), options.reduction, options.ignore_index, options.label_smoothing,
       options.chunk_size, Differentiable<B>}));
}

}  // namespace kiln
