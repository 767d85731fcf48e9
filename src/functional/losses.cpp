#include "kiln/functional/losses.hpp"

#include "functions/losses/reduce_losses.hpp"
#include "kiln/array/distances.hpp"
#include "kiln/ops/autocast.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// Reduces `losses`, which have the shape of `input`, and rounds to its dtype.
AnyTensor finished(std::string_view op, const AnyTensor& losses, const Shape& shape, const AnyTensor& input,
                   Reduction reduction) {
  // Broadcasting [N, 1] against [N] is the classic silent mistake here, so it is refused.
  if (losses.shape() != shape)
    fail("{}: expected arguments that broadcast to {}, but they make {}", op, shape, losses.shape());
  require_floating(op, input);
  const DType dtype = is_half(input.dtype()) ? cast_up(input).dtype() : losses.dtype();
  return cast(reduce_losses(op, losses, reduction), dtype);
}

AnyTensor finished(std::string_view op, const AnyTensor& losses, const AnyTensor& input,
                   Reduction reduction) {
  return finished(op, losses, input.shape(), input, reduction);
}

AnyTensor hinge(const AnyTensor& x) { return clamp(x, 0, {}); }

AnyTensor is_similar(std::string_view op, const AnyTensor& target) {
  return target + zero_if_all(equal(abs(target), 1), op, "expected targets of 1 or -1") > 0;
}

}  // namespace

AnyTensor binary_cross_entropy(const AnyTensor& input, const AnyTensor& target, const AnyTensor& weight,
                               Reduction reduction) {
  constexpr std::string_view op = "binary_cross_entropy";
  if (input.shape() != target.shape())
    fail("{}: shapes differ: {} and {}", op, input.shape(), target.shape());
  const AnyTensor p =
      widen(input) + zero_if_all((input >= 0) & (input <= 1), op, "expected probabilities from 0 to 1");
  // At a probability of 0, the value is PyTorch's floor and the slope its cap, which still points the right
  // way.
  const auto floored_log = [](const AnyTensor& share, const AnyTensor& logarithm) {
    return where(share > 0, maximum(logarithm, -100), share * 1e12 - 100);
  };
  const AnyTensor y = widen(target);
  const AnyTensor losses =
      (y - 1) * floored_log(1 - p, log1p(-where(p < 1, p, 0))) - y * floored_log(p, log(where(p > 0, p, 1)));
  return finished(op, weight.defined() ? losses * weight : losses, input, reduction);
}

AnyTensor soft_margin_loss(const AnyTensor& input, const AnyTensor& target, Reduction reduction) {
  return finished("soft_margin_loss", -map(Fn::logsigmoid, widen(input) * target), input, reduction);
}

AnyTensor margin_ranking_loss(const AnyTensor& a, const AnyTensor& b, const AnyTensor& target, double margin,
                              Reduction reduction) {
  return finished("margin_ranking_loss", hinge(margin - (widen(a) - b) * target), a, reduction);
}

AnyTensor hinge_embedding_loss(const AnyTensor& input, const AnyTensor& target, double margin,
                               Reduction reduction) {
  constexpr std::string_view op = "hinge_embedding_loss";
  return finished(op, where(is_similar(op, target), widen(input), hinge(margin - widen(input))), input,
                  reduction);
}

AnyTensor cosine_embedding_loss(const AnyTensor& a, const AnyTensor& b, const AnyTensor& target,
                                double margin, Reduction reduction) {
  constexpr std::string_view op = "cosine_embedding_loss";
  const AnyTensor cosine = cosine_similarity(widen(a), widen(b), -1, 1e-6);
  return finished(op, where(is_similar(op, target), 1 - cosine, hinge(cosine - margin)), cosine.shape(), a,
                  reduction);
}

AnyTensor triplet_margin_loss(const AnyTensor& anchor, const AnyTensor& positive, const AnyTensor& negative,
                              double margin, double p, Reduction reduction) {
  const auto distance_to = [&](const AnyTensor& other) {
    return pairwise_distance(widen(anchor), widen(other), p, 1e-6, false);
  };
  const AnyTensor near = distance_to(positive);
  return finished("triplet_margin_loss", hinge(near - distance_to(negative) + margin), near.shape(), anchor,
                  reduction);
}

AnyTensor poisson_nll_loss(const AnyTensor& input, const AnyTensor& target, bool log_input,
                           Reduction reduction) {
  const AnyTensor x = widen(input);
  return finished("poisson_nll_loss", log_input ? exp(x) - target * x : x - target * log(x + 1e-8), input,
                  reduction);
}

AnyTensor gaussian_nll_loss(const AnyTensor& input, const AnyTensor& target, const AnyTensor& variance,
                            double eps, Reduction reduction) {
  constexpr std::string_view op = "gaussian_nll_loss";
  // One variance for each row is PyTorch's reading of a missing last axis.
  const AnyTensor given = widen(variance.rank() == input.rank() - 1 ? unsqueeze(variance, -1) : variance) +
                          zero_if_all(!(variance < 0), op, "expected no negative variance");
  // The floor does not stop the gradient, so a variance can rise from below it.
  const AnyTensor floored = given + stop_gradient(hinge(eps - given));
  return finished(op, (log(floored) + square(widen(input) - target) / floored) / 2, input, reduction);
}

}  // namespace kiln::detail
