// The families that are made of gamma variates.
#include "kiln/distributions/families.hpp"

#include "distributions/draws.hpp"
#include "kiln/array/special.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail::distributions {
namespace {

/// A sample that has underflowed would have no finite `log_prob`.
AnyTensor off_zero(const AnyTensor& x) { return maximum(x, tiny_of(x.dtype())); }

class Gamma final : public Law {
 public:
  Gamma(const AnyTensor& concentration, const AnyTensor& rate, bool validates)
      : Law("Gamma", rate.shape(), {}, validates),
        alpha_(checked(concentration, (concentration > 0) & (rate > 0),
                       "expected a positive concentration and rate")),
        rate_(rate) {}

  AnyTensor rsample(const Shape& count) const override {
    return off_zero(exp(draw_log_gamma(alpha_, shape_of(count))) / rate_);
  }
  AnyTensor log_prob(const AnyTensor& value) const override {
    const AnyTensor x = checked(as_event(value), value >= 0, "expected a value of at least 0");
    return alpha_ * log(rate_) + xlogy(alpha_ - 1, x) - rate_ * x - lgamma(alpha_);
  }
  AnyTensor entropy() const override {
    return alpha_ - log(rate_) + lgamma(alpha_) + (1 - alpha_) * digamma(alpha_);
  }
  AnyTensor mean() const override { return alpha_ / rate_; }
  AnyTensor variance() const override { return alpha_ / square(rate_); }
  AnyTensor divergence_from(const Law& other) const override {
    const auto& q = static_cast<const Gamma&>(other);
    return q.alpha_ * log(rate_ / q.rate_) + lgamma(q.alpha_) - lgamma(alpha_) +
           (alpha_ - q.alpha_) * digamma(alpha_) + (q.rate_ - rate_) * mean();
  }

 private:
  AnyTensor alpha_, rate_;
};

class Dirichlet final : public Law {
 public:
  Dirichlet(std::string_view family, const AnyTensor& concentration, bool validates)
      : Law(family, drop_axis(concentration.shape(), concentration.rank() - 1), concentration.shape()[-1],
            validates),
        alpha_(checked(concentration, concentration > 0, "expected positive concentrations")) {}

  AnyTensor rsample(const Shape& count) const override {
    const AnyTensor shares = softmax(draw_log_gamma(alpha_, shape_of(count)), -1, false);
    return minimum(off_zero(shares), 1 - epsilon_of(shares.dtype()) / 2);
  }
  AnyTensor log_prob(const AnyTensor& value) const override {
    const AnyTensor x = as_event(value);
    const AnyTensor is_inside = (x >= 0) & (abs(sum(x, -1, true) - 1) < 1e-4);
    return sum(xlogy(alpha_ - 1, checked(x, is_inside, "expected shares from 0 to 1 that sum to 1")), -1) -
           log_beta();
  }
  AnyTensor entropy() const override { return log_beta() - sum((alpha_ - 1) * mean_log(), -1); }
  AnyTensor mean() const override { return alpha_ / total(); }
  AnyTensor variance() const override { return mean() * (total() - alpha_) / (total() * (total() + 1)); }
  AnyTensor divergence_from(const Law& other) const override {
    const auto& q = static_cast<const Dirichlet&>(other);
    return q.log_beta() - log_beta() + sum((alpha_ - q.alpha_) * mean_log(), -1);
  }

 private:
  AnyTensor total() const { return sum(alpha_, -1, true); }
  AnyTensor log_beta() const { return sum(lgamma(alpha_), -1) - lgamma(sum(alpha_, -1)); }
  AnyTensor mean_log() const { return digamma(alpha_) - digamma(total()); }

  AnyTensor alpha_;
};

/// The first share of a Dirichlet distribution of two.
class Beta final : public Law {
 public:
  Beta(const AnyTensor& first, const AnyTensor& second, bool validates)
      : Law("Beta", first.shape(), {}, validates), shares_("Beta", side_by_side(first, second), validates) {}

  AnyTensor rsample(const Shape& count) const override { return select(shares_.rsample(count), -1, 0); }
  AnyTensor log_prob(const AnyTensor& value) const override {
    const AnyTensor x = as_event(value);
    return shares_.log_prob(side_by_side(x, 1 - x));
  }
  AnyTensor entropy() const override { return shares_.entropy(); }
  AnyTensor mean() const override { return select(shares_.mean(), -1, 0); }
  AnyTensor variance() const override { return select(shares_.variance(), -1, 0); }
  AnyTensor divergence_from(const Law& other) const override {
    const auto& q = static_cast<const Beta&>(other);
    return shares_.divergence_from(q.shares_);
  }

 private:
  static AnyTensor side_by_side(const AnyTensor& a, const AnyTensor& b) {
    return joined({unsqueeze(a, -1), unsqueeze(b, -1)}, -1);
  }

  Dirichlet shares_;
};

}  // namespace

LawPointer gamma(const Pair& parameters, bool validates) {
  return std::make_shared<Gamma>(parameters[0], parameters[1], validates);
}
LawPointer beta(const Pair& parameters, bool validates) {
  return std::make_shared<Beta>(parameters[0], parameters[1], validates);
}

LawPointer dirichlet(const AnyTensor& concentration, bool validates) {
  if (concentration.rank() == 0) fail("Dirichlet: expected concentrations along a last axis, got one number");
  return std::make_shared<Dirichlet>("Dirichlet", widen(as_inexact(concentration)), validates);
}

}  // namespace kiln::detail::distributions
