#include "kiln/distributions/families.hpp"

#include "distributions/draws.hpp"
#include "kiln/array/special.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail::distributions {
namespace {

/// As in PyTorch, the logarithm of a probability that was given as 0 or 1 stays finite.
AnyTensor off_the_ends(const AnyTensor& p) {
  return clamp(p, epsilon_of(p.dtype()), 1 - epsilon_of(p.dtype()));
}

/// `weight * logarithm`, and 0 with a finite gradient where the weight is 0.
AnyTensor weighted(const AnyTensor& weight, const AnyTensor& logarithm) {
  return weight * where(equal(weight, 0) & !isfinite(logarithm), 0, logarithm);
}

AnyTensor one_of(std::string_view family, const AnyTensor& probs, const AnyTensor& logits) {
  if (probs.defined() == logits.defined()) fail("{}: expected either probs or logits", family);
  return widen(as_inexact(probs.defined() ? probs : logits));
}

class Categorical final : public Law {
 public:
  Categorical(const AnyTensor& given, bool is_logits, bool validates)
      : Law("Categorical", drop_axis(given.shape(), given.rank() - 1), {}, validates) {
    const AnyTensor normalized = is_logits ? softmax(given, -1, true) : given / sum(given, -1, true);
    const AnyTensor valid = is_logits ? checked(normalized, !isnan(normalized),
                                                "expected logits with a finite largest one, and no NaN")
                                      : checked(normalized, (given >= 0) & !isnan(normalized),
                                                "expected finite probs of at least 0, not all 0");
    probs_ = is_logits ? exp(valid) : valid;
    logits_ = is_logits ? valid : log(off_the_ends(valid));
  }

  AnyTensor sample(const Shape& count) const override {
    // The class whose exponential clock rings first is drawn in proportion to its rate.
    const AnyTensor times =
        -log(draw_uniform(probs_, concat_shapes(count, probs_.shape())) + tiny_of(probs_.dtype()));
    return extreme(stop_gradient(probs_) / times, -1, false, true).indices;
  }
  AnyTensor log_prob(const AnyTensor& value) const override {
    if (is_floating(value.dtype()))
      return log_prob(
          checked(cast(value, DType::i64), equal(value, floor(value)), "expected whole numbers as classes"));
    const Shape shape = shared_shape("Categorical", value.shape(), batch);
    const AnyTensor classes = checked_index(
        "Categorical", unsqueeze(expand(as_index("Categorical", value), shape), -1), 0, class_count());
    return squeeze(gather(expand(logits_, concat_shapes(shape, class_count())), -1, classes), -1);
  }
  AnyTensor entropy() const override { return -sum(weighted(probs_, logits_), -1); }
  AnyTensor divergence_from(const Law& other) const override {
    const auto& q = static_cast<const Categorical&>(other);
    if (class_count() != q.class_count())
      fail("kl_divergence: {} and {} classes differ", class_count(), q.class_count());
    return sum(where(equal(q.probs_, 0) & (probs_ > 0), infinite, weighted(probs_, logits_ - q.logits_)), -1);
  }

 private:
  std::int64_t class_count() const { return probs_.shape()[-1]; }

  AnyTensor probs_, logits_;
};

class Bernoulli final : public Law {
 public:
  Bernoulli(const AnyTensor& given, bool is_logits, bool validates)
      : Law("Bernoulli", given.shape(), {}, validates) {
    const AnyTensor valid = is_logits
                                ? checked(given, !isnan(given), "expected logits without NaN")
                                : checked(given, (given >= 0) & (given <= 1), "expected probs from 0 to 1");
    probs_ = is_logits ? map(Fn::sigmoid, valid) : valid;
    logits_ = is_logits ? valid : logit(off_the_ends(valid), {});
    is_certain_ = is_logits ? isinf(valid) : equal(variance(), 0);
  }

  AnyTensor sample(const Shape& count) const override {
    return cast(draw_uniform(probs_, shape_of(count)) < probs_, probs_.dtype());
  }
  AnyTensor log_prob(const AnyTensor& value) const override {
    const AnyTensor x = as_event(value);
    return mean_log_prob(checked(x, equal(x, 0) | equal(x, 1), "expected a value of 0 or 1"));
  }
  AnyTensor entropy() const override { return -mean_log_prob(probs_); }
  AnyTensor mean() const override { return probs_; }
  AnyTensor variance() const override { return probs_ * (1 - probs_); }
  AnyTensor divergence_from(const Law& other) const override {
    const auto& q = static_cast<const Bernoulli&>(other);
    const AnyTensor is_ruled_out = q.is_certain_ & differs(probs_, q.probs_);
    return where(is_ruled_out, infinite, mean_log_prob(probs_) - q.mean_log_prob(probs_));
  }

 private:
  /// The expected `log_prob` of outcomes that are 1 with the probability `p`.
  AnyTensor mean_log_prob(const AnyTensor& p) const {
    return weighted(p, map(Fn::logsigmoid, logits_)) + weighted(1 - p, map(Fn::logsigmoid, -logits_));
  }

  AnyTensor probs_, logits_, is_certain_;
};

}  // namespace

LawPointer categorical(const AnyTensor& probs, const AnyTensor& logits, bool validates) {
  const AnyTensor given = one_of("Categorical", probs, logits);
  if (given.rank() == 0 || given.shape()[-1] == 0)
    fail("Categorical: expected classes along a last axis, got the shape {}", given.shape());
  return std::make_shared<Categorical>(given, logits.defined(), validates);
}

LawPointer bernoulli(const AnyTensor& probs, const AnyTensor& logits, bool validates) {
  return std::make_shared<Bernoulli>(one_of("Bernoulli", probs, logits), logits.defined(), validates);
}

}  // namespace kiln::detail::distributions
