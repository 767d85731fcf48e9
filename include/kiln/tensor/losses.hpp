#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "kiln/ops/nn_functions.hpp"
#include "kiln/tensor/tensor.hpp"

namespace kiln {

/// `exp(x)`, scaled to sum to 1 along `dim`. x is first converted to `dtype` if that is given.
template <class B>
Tensor<B> softmax(Tensor<B> x, std::int64_t dim, std::optional<DType> dtype = {}) {
  return detail::typed<B>(
      detail::softmax(dtype ? detail::erase(x.to(*dtype)) : detail::take_cast_up(x), dim, /*log=*/false));
}

/// The logarithm of `softmax`, without its underflow.
template <class B>
Tensor<B> log_softmax(Tensor<B> x, std::int64_t dim, std::optional<DType> dtype = {}) {
  return detail::typed<B>(
      detail::softmax(dtype ? detail::erase(x.to(*dtype)) : detail::take_cast_up(x), dim, /*log=*/true));
}

template <class B = Default>
struct MseLossOptions {
  Reduction reduction = Reduction::mean;
  /// A weight for each element. The mean divides by the sum of the weights.
  Tensor<B> weight = {};
};

/// The squared difference of `input` and `target`, which must broadcast to the shape of `input`.
template <class B>
Tensor<B> mse_loss(Tensor<B> input, Tensor<B> target, const MseLossOptions<B>& options = {}) {
  return detail::typed<B>(detail::mse_loss(detail::take_cast_up(input), detail::take_cast_up(target),
                                           options.reduction, detail::erase(options.weight)));
}

template <class B = Default>
struct L1LossOptions {
  Reduction reduction = Reduction::mean;
  /// A weight for each element. The mean divides by the sum of the weights.
  Tensor<B> weight = {};
};

/// The absolute difference of `input` and `target`, which must broadcast to the shape of `input`.
template <class B>
Tensor<B> l1_loss(Tensor<B> input, Tensor<B> target, const L1LossOptions<B>& options = {}) {
  return detail::typed<B>(detail::l1_loss(detail::take_cast_up(input), detail::take_cast_up(target),
                                          options.reduction, detail::erase(options.weight)));
}

struct SmoothL1LossOptions {
  Reduction reduction = Reduction::mean;
  double beta = 1;
};

/// For `d = input - target`, with `target` broadcast, `d^2 / (2 beta)` within `beta` of 0, and
/// `|d| - beta / 2` beyond.
template <class B>
Tensor<B> smooth_l1_loss(Tensor<B> input, Tensor<B> target, const SmoothL1LossOptions& options = {}) {
  return detail::typed<B>(detail::smooth_l1_loss(detail::take_cast_up(input), detail::take_cast_up(target),
                                                 options.reduction, options.beta));
}

template <class B = Default>
struct HuberLossOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;
  /// A factor for each element.
  Tensor<B> weight = {};
};

/// `delta` times the `smooth_l1_loss` with that `beta`.
template <class B>
Tensor<B> huber_loss(Tensor<B> input, Tensor<B> target, const HuberLossOptions<B>& options = {}) {
  return detail::typed<B>(detail::huber_loss(detail::take_cast_up(input), detail::take_cast_up(target),
                                             options.reduction, options.delta,
                                             detail::erase(options.weight)));
}

template <class B = Default>
struct BceWithLogitsOptions {
  /// A factor for each element. It broadcasts to the logits, as `pos_weight` does.
  Tensor<B> weight = {};
  Reduction reduction = Reduction::mean;
  /// A factor for the loss of the positive class.
  Tensor<B> pos_weight = {};
};

/// The cross-entropy of `sigmoid(logits)` against probabilities of the same shape, without overflow.
template <class B>
Tensor<B> binary_cross_entropy_with_logits(Tensor<B> logits, Tensor<B> target,
                                           const BceWithLogitsOptions<B>& options = {}) {
  return detail::typed<B>(detail::binary_cross_entropy_with_logits(
      detail::take_cast_up(logits), detail::take_cast_up(target), detail::erase(options.weight),
      options.reduction, detail::erase(options.pos_weight)));
}

struct KlDivOptions {
  /// `Reduction::batchmean` gives the mathematical definition of the KL divergence.
  Reduction reduction = Reduction::mean;
  /// Whether the target holds logarithms too.
  bool log_target = false;
};

/// `target * (log(target) - input)`, for log-probabilities `input` and probabilities of the same shape.
template <class B>
Tensor<B> kl_div(Tensor<B> input, Tensor<B> target, const KlDivOptions& options = {}) {
  return detail::typed<B>(detail::kl_div(detail::take_cast_up(input), detail::take_cast_up(target),
                                         options.reduction, options.log_target));
}

template <class B = Default>
struct NllLossOptions {
  /// A factor for each class.
  Tensor<B> weight = {};
  /// Samples of this class are ignored, and do not count towards the mean's divisor.
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};

/// The negative of the log-probability that `input` [N, C, ...] or [C] gives to each of the integer class
/// numbers [N, ...].
template <class B>
Tensor<B> nll_loss(Tensor<B> input, Tensor<B> target, const NllLossOptions<B>& options = {}) {
  return detail::typed<B>(detail::nll_loss(detail::take_cast_up(input), detail::erase(std::move(target)),
                                           detail::erase(options.weight), options.ignore_index,
                                           options.reduction));
}

template <class B = Default>
struct CrossEntropyOptions {
  /// A factor for each class.
  Tensor<B> weight = {};
  /// Samples of this class are ignored, and do not count towards the mean's divisor.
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
