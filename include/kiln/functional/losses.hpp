#pragma once

#include <cstdint>

#include "kiln/array/forward.hpp"

// Each of these computes in at least f32.
namespace kiln {

template <class B = Default>
struct BinaryCrossEntropyOptions {
  /// A factor for each element's loss.
  Tensor<B> weight = {};
  Reduction reduction = Reduction::mean;
};

struct CtcLossOptions {
  std::int64_t blank = 0;
  Reduction reduction = Reduction::mean;
  /// Whether a target that its input cannot spell gives 0 and no gradient, and not infinity and NaN.
  bool zero_infinity = false;
};

namespace detail {

AnyTensor ctc_loss(const AnyTensor& log_probs, const AnyTensor& targets, const AnyTensor& input_lengths,
                   const AnyTensor& target_lengths, const CtcLossOptions& options);
AnyTensor soft_margin_loss(const AnyTensor& input, const AnyTensor& target, Reduction reduction);
AnyTensor margin_ranking_loss(const AnyTensor& a, const AnyTensor& b, const AnyTensor& target, double margin,
                              Reduction reduction);
AnyTensor hinge_embedding_loss(const AnyTensor& input, const AnyTensor& target, double margin,
                               Reduction reduction);
AnyTensor cosine_embedding_loss(const AnyTensor& a, const AnyTensor& b, const AnyTensor& target,
                                double margin, Reduction reduction);
AnyTensor triplet_margin_loss(const AnyTensor& anchor, const AnyTensor& positive, const AnyTensor& negative,
                              double margin, double p, Reduction reduction);
AnyTensor poisson_nll_loss(const AnyTensor& input, const AnyTensor& target, bool log_input,
                           Reduction reduction);
AnyTensor gaussian_nll_loss(const AnyTensor& input, const AnyTensor& target, const AnyTensor& variance,
                            double eps, Reduction reduction);
AnyTensor binary_cross_entropy(const AnyTensor& input, const AnyTensor& target, const AnyTensor& weight,
                               Reduction reduction);

}  // namespace detail

/// The cross-entropy of probabilities from 0 to 1, whose logarithms count as at least -100.
template <class B>
Tensor<B> binary_cross_entropy(const Tensor<B>& input, const Tensor<B>& target,
                               const BinaryCrossEntropyOptions<B>& options = {}) {
  return detail::forward<B>(detail::binary_cross_entropy, input, target, options.weight, options.reduction);
}

/// Connectionist temporal classification of `log_probs` [T, N, classes], or [T, classes] for one sample.
/// `targets` is [N, longest], or all of them in a row, which waits for the device. The mean first divides
/// each loss by its target's length. It has no second derivative.
template <class B>
Tensor<B> ctc_loss(const Tensor<B>& log_probs, const Tensor<B>& targets, const Tensor<B>& input_lengths,
                   const Tensor<B>& target_lengths, const CtcLossOptions& options = {}) {
  return detail::forward<B>(detail::ctc_loss, log_probs, targets, input_lengths, target_lengths, options);
}

/// `log(1 + exp(-target * input))`, for targets of 1 or -1.
template <class B>
Tensor<B> soft_margin_loss(const Tensor<B>& input, const Tensor<B>& target,
                           Reduction reduction = Reduction::mean) {
  return detail::forward<B>(detail::soft_margin_loss, input, target, reduction);
}

/// `max(0, margin - target * (a - b))`, for targets of 1 or -1.
template <class B>
Tensor<B> margin_ranking_loss(const Tensor<B>& a, const Tensor<B>& b, const Tensor<B>& target,
                              double margin = 0, Reduction reduction = Reduction::mean) {
  return detail::forward<B>(detail::margin_ranking_loss, a, b, target, margin, reduction);
}

/// `input` where the target is 1, and `max(0, margin - input)` where it is -1.
template <class B>
Tensor<B> hinge_embedding_loss(const Tensor<B>& input, const Tensor<B>& target, double margin = 1,
                               Reduction reduction = Reduction::mean) {
  return detail::forward<B>(detail::hinge_embedding_loss, input, target, margin, reduction);
}

/// `1 - cosine` of two rows where the target is 1, and `max(0, cosine - margin)` where it is -1.
template <class B>
Tensor<B> cosine_embedding_loss(const Tensor<B>& a, const Tensor<B>& b, const Tensor<B>& target,
                                double margin = 0, Reduction reduction = Reduction::mean) {
  return detail::forward<B>(detail::cosine_embedding_loss, a, b, target, margin, reduction);
}

/// `max(0, margin + distance(anchor, positive) - distance(anchor, negative))` of rows, by their p-norm.
template <class B>
Tensor<B> triplet_margin_loss(const Tensor<B>& anchor, const Tensor<B>& positive, const Tensor<B>& negative,
                              double margin = 1, double p = 2, Reduction reduction = Reduction::mean) {
  return detail::forward<B>(detail::triplet_margin_loss, anchor, positive, negative, margin, p, reduction);
}

/// The negative log likelihood of counts, less its constant. `input` is the rate, or its logarithm.
template <class B>
Tensor<B> poisson_nll_loss(const Tensor<B>& input, const Tensor<B>& target, bool log_input = true,
                           Reduction reduction = Reduction::mean) {
  return detail::forward<B>(detail::poisson_nll_loss, input, target, log_input, reduction);
}

/// The negative log likelihood of a normal distribution, less its constant. The variance counts as at least
/// `eps`.
template <class B>
Tensor<B> gaussian_nll_loss(const Tensor<B>& input, const Tensor<B>& target, const Tensor<B>& variance,
                            double eps = 1e-6, Reduction reduction = Reduction::mean) {
  return detail::forward<B>(detail::gaussian_nll_loss, input, target, variance, eps, reduction);
}

}  // namespace kiln
