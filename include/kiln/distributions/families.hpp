#pragma once

#include <array>
#include <type_traits>
#include <utility>

#include "kiln/distributions/distribution.hpp"

namespace kiln {
namespace detail::distributions {

using Pair = std::array<AnyTensor, 2>;

/// Two parameters as real tensors of one shape and dtype. Two numbers go to `executor`.
Pair broadcast_parameters(const Operand& a, const Operand& b, Executor& executor);

LawPointer normal(const Pair& parameters, bool validates);
LawPointer uniform(const Pair& parameters, bool validates);
LawPointer gamma(const Pair& parameters, bool validates);
LawPointer beta(const Pair& parameters, bool validates);
LawPointer dirichlet(const AnyTensor& concentration, bool validates);
LawPointer categorical(const AnyTensor& probs, const AnyTensor& logits, bool validates);
LawPointer bernoulli(const AnyTensor& probs, const AnyTensor& logits, bool validates);
LawPointer multivariate_normal(const AnyTensor& loc, const AnyTensor& covariance, const AnyTensor& precision,
                               const AnyTensor& scale_tril, bool validates);
LawPointer independent(LawPointer base, int axes);
LawPointer tanh_transformed(LawPointer base, bool validates);
Pair squashed_sample(const Law& base, const Shape& count);

}  // namespace detail::distributions

namespace distributions {

template <class B>
class Argument {
 public:
  Argument(const Tensor<B>& tensor) : operand_(detail::erase(tensor).checked()) {}
  Argument(double number) : operand_(number) {}

  detail::distributions::Pair with(const Argument& other) const {
    const detail::Operand& leader = operand_.scalar ? other.operand_ : operand_;
    return detail::distributions::broadcast_parameters(
        operand_, other.operand_, leader.scalar ? detail::executor_at<B>({}) : leader.tensor.executor());
  }

 private:
  detail::Operand operand_;
};

template <class B>
using TensorOrNumber = std::type_identity_t<Argument<B>>;

/// `scale` is the standard deviation.
template <class B = Default>
struct Normal : Distribution<B> {
  Normal(const TensorOrNumber<B>& loc, const TensorOrNumber<B>& scale, bool validate_args = true)
      : Distribution<B>(detail::distributions::normal(loc.with(scale), validate_args)) {}
};
template <class B, class... Others>
Normal(Tensor<B>, Others...) -> Normal<B>;

/// From `low` up to but not including `high`.
template <class B = Default>
struct Uniform : Distribution<B> {
  Uniform(const TensorOrNumber<B>& low, const TensorOrNumber<B>& high, bool validate_args = true)
      : Distribution<B>(detail::distributions::uniform(low.with(high), validate_args)) {}
};
template <class B, class... Others>
Uniform(Tensor<B>, Others...) -> Uniform<B>;

/// The mean is `concentration / rate`.
template <class B = Default>
struct Gamma : Distribution<B> {
  Gamma(const TensorOrNumber<B>& concentration, const TensorOrNumber<B>& rate, bool validate_args = true)
      : Distribution<B>(detail::distributions::gamma(concentration.with(rate), validate_args)) {}
};
template <class B, class... Others>
Gamma(Tensor<B>, Others...) -> Gamma<B>;

/// The mean is `concentration1 / (concentration1 + concentration0)`.
template <class B = Default>
struct Beta : Distribution<B> {
  Beta(const TensorOrNumber<B>& concentration1, const TensorOrNumber<B>& concentration0,
       bool validate_args = true)
      : Distribution<B>(detail::distributions::beta(concentration1.with(concentration0), validate_args)) {}
};
template <class B, class... Others>
Beta(Tensor<B>, Others...) -> Beta<B>;

/// Vectors along the last axis that sum to 1.
template <class B = Default>
struct Dirichlet : Distribution<B> {
  explicit Dirichlet(const Tensor<B>& concentration, bool validate_args = true)
      : Distribution<B>(detail::distributions::dirichlet(detail::erase(concentration), validate_args)) {}
};

/// Exactly one of the two: `Categorical({.logits = scores})`.
template <class B = Default>
struct Odds {
  Tensor<B> probs = {};
  Tensor<B> logits = {};
};

/// An i64 class of the last axis, along which `probs` need not sum to 1. A logit of minus infinity rules a
/// class out.
template <class B = Default>
struct Categorical : Distribution<B> {
  explicit Categorical(const Tensor<B>& probs, bool validate_args = true)
      : Categorical(Odds<B>{.probs = probs}, validate_args) {}
  explicit Categorical(const std::type_identity_t<Odds<B>>& odds, bool validate_args = true)
      : Distribution<B>(detail::distributions::categorical(detail::erase(odds.probs),
                                                           detail::erase(odds.logits), validate_args)) {}
};

/// 1 or 0, as a real number.
template <class B = Default>
struct Bernoulli : Distribution<B> {
  explicit Bernoulli(const Tensor<B>& probs, bool validate_args = true)
      : Bernoulli(Odds<B>{.probs = probs}, validate_args) {}
  explicit Bernoulli(const std::type_identity_t<Odds<B>>& odds, bool validate_args = true)
      : Distribution<B>(detail::distributions::bernoulli(detail::erase(odds.probs),
                                                         detail::erase(odds.logits), validate_args)) {}
};

/// Exactly one of the three. `scale_tril` is the covariance's lower Cholesky factor, and the cheapest.
template <class B = Default>
struct Covariance {
  Tensor<B> covariance_matrix = {};
  Tensor<B> precision_matrix = {};
  Tensor<B> scale_tril = {};
};

/// Vectors along the last axis of `loc`.
template <class B = Default>
struct MultivariateNormal : Distribution<B> {
  MultivariateNormal(const Tensor<B>& loc, const Tensor<B>& covariance_matrix, bool validate_args = true)
      : MultivariateNormal(loc, Covariance<B>{.covariance_matrix = covariance_matrix}, validate_args) {}
  MultivariateNormal(const Tensor<B>& loc, const Covariance<B>& spread, bool validate_args = true)
      : Distribution<B>(detail::distributions::multivariate_normal(
            detail::erase(loc), detail::erase(spread.covariance_matrix),
            detail::erase(spread.precision_matrix), detail::erase(spread.scale_tril), validate_args)) {}
};

/// `base` with its last batch axes as a part of the event, so that `log_prob` sums over them.
template <class B = Default>
struct Independent : Distribution<B> {
  Independent(const Distribution<B>& base, int reinterpreted_batch_ndims)
      : Distribution<B>(detail::distributions::independent(base.law(), reinterpreted_batch_ndims)) {}
};

/// The `tanh` of a sample of `base`, as a policy squashes its actions. It has no closed entropy or moments.
template <class B = Default>
class TanhTransformed : public Distribution<B> {
 public:
  explicit TanhTransformed(const Distribution<B>& base, bool validate_args = true)
      : Distribution<B>(detail::distributions::tanh_transformed(base.law(), validate_args)), base_(base) {}

  /// A sample and its `log_prob`, which is exact even where the sample has rounded to 1 or -1.
  std::pair<Tensor<B>, Tensor<B>> rsample_with_log_prob(const Shape& count = {}) const {
    const auto [value, log_prob] = detail::distributions::squashed_sample(*base_.law(), count);
    return {detail::typed<B>(value), detail::typed<B>(log_prob)};
  }

 private:
  Distribution<B> base_;
};

}  // namespace distributions
}  // namespace kiln
