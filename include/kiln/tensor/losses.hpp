#pragma once

#include <cstdint>
#include <utility>

#include "kiln/tensor/tensor.hpp"

namespace kiln {

/// `exp(x)`, scaled to sum to 1 along `dim`.
template <class B>
Tensor<B> softmax(Tensor<B> x, std::int64_t dim) {
  return detail::typed<B>(detail::softmax(detail::erase(std::move(x)), dim, /*log=*/false));
}

/// The logarithm of `softmax`, without its underflow.
template <class B>
Tensor<B> log_softmax(Tensor<B> x, std::int64_t dim) {
  return detail::typed<B>(detail::softmax(detail::erase(std::move(x)), dim, /*log=*/true));
}

/// The options of `mse_loss`.
struct MseLossOptions {
  Reduction reduction = Reduction::mean;
};

/// The squared difference of two tensors of the same shape.
template <class B>
Tensor<B> mse_loss(Tensor<B> input, Tensor<B> target, const MseLossOptions& options = {}) {
  return detail::typed<B>(
      detail::mse_loss(detail::erase(std::move(input)), detail::erase(std::move(target)), options.reduction));
}

/// The options of `cross_entropy`.
template <class B = Default>
struct CrossEntropyOptions {
  /// A factor for each class.
  Tensor<B> weight = {};
  /// A class number whose samples do not count, in the mean either.
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  /// The share of each target that is spread evenly over all classes.
  double label_smoothing = 0;
};

/// The cross-entropy of `logits` [N, C, ...] or [C] against integer class numbers [N, ...], or against
/// probabilities of the logits' shape. A class number out of range is reported like an index.
template <class B>
Tensor<B> cross_entropy(Tensor<B> logits, Tensor<B> target, const CrossEntropyOptions<B>& options = {}) {
  return detail::typed<B>(detail::cross_entropy(
      detail::erase(std::move(logits)), detail::erase(std::move(target)), detail::erase(options.weight),
      options.ignore_index, options.reduction, options.label_smoothing));
}

}  // namespace kiln
