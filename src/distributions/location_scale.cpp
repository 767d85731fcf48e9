// The families that shift and stretch one standard variate.
#include "kiln/distributions/families.hpp"

#include <algorithm>

#include "distributions/draws.hpp"
#include "kiln/array/arranging.hpp"
#include "kiln/linalg.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail::distributions {
namespace {

/// The logarithm of `sqrt(2 pi)`.
constexpr double log_normalizer = 0.91893853320467274178;

class Normal final : public Law {
 public:
  Normal(const AnyTensor& loc, const AnyTensor& scale, bool validates)
      : Law("Normal", loc.shape(), {}, validates),
        loc_(loc),
        scale_(checked(scale, (scale > 0) & !isnan(loc), "expected a positive scale, and no NaN")) {}

  AnyTensor rsample(const Shape& count) const override {
    return loc_ + scale_ * draw_normal(loc_, shape_of(count));
  }
  AnyTensor log_prob(const AnyTensor& value) const override {
    return square((as_event(value) - loc_) / scale_) * -0.5 - log(scale_) - log_normalizer;
  }
  AnyTensor entropy() const override { return log(scale_) + (log_normalizer + 0.5); }
  AnyTensor mean() const override { return loc_; }
  AnyTensor variance() const override { return square(scale_); }
  AnyTensor stddev() const override { return scale_; }
  AnyTensor divergence_from(const Law& other) const override {
    const auto& q = static_cast<const Normal&>(other);
    const AnyTensor ratio = scale_ / q.scale_;
    return (square(ratio) + square((loc_ - q.loc_) / q.scale_) - 1) / 2 - log(ratio);
  }

 private:
  AnyTensor loc_, scale_;
};

class Uniform final : public Law {
 public:
  Uniform(const AnyTensor& low, const AnyTensor& high, bool validates)
      : Law("Uniform", low.shape(), {}, validates),
        low_(checked(low, low < high, "expected low to be less than high")),
        high_(high) {}

  AnyTensor rsample(const Shape& count) const override {
    return low_ + (high_ - low_) * draw_uniform(low_, shape_of(count));
  }
  AnyTensor log_prob(const AnyTensor& value) const override {
    const AnyTensor x = as_event(value);
    const AnyTensor is_inside = (x >= low_) & (x <= high_);
    return checked(where(is_inside & (x < high_), -entropy(), -infinite), is_inside,
                   "expected a value from low to high");
  }
  AnyTensor entropy() const override { return log(high_ - low_); }
  AnyTensor mean() const override { return (low_ + high_) / 2; }
  AnyTensor variance() const override { return square(high_ - low_) / 12; }
  AnyTensor divergence_from(const Law& other) const override {
    const auto& q = static_cast<const Uniform&>(other);
    return where((q.low_ > low_) | (q.high_ < high_), infinite, q.entropy() - entropy());
  }

 private:
  AnyTensor low_, high_;
};

class MultivariateNormal final : public Law {
 public:
  MultivariateNormal(const AnyTensor& loc, const AnyTensor& factor, bool validates)
      : Law("MultivariateNormal",
            shared_shape("MultivariateNormal", drop_axis(loc.shape(), loc.rank() - 1),
                         sub_shape(factor.shape(), 0, factor.rank() - 2)),
            loc.shape()[-1], validates),
        loc_(expand(loc, shape_of({}))),
        factor_(
            checked(triangle(factor, 0, false),
                    all(equal(triangle(factor, 1, true), 0), {}, false) & (diagonal(factor, 0, -2, -1) > 0),
                    "expected a lower triangular scale_tril with a positive diagonal")) {}

  AnyTensor rsample(const Shape& count) const override {
    return loc_ + sum(factor_ * unsqueeze(draw_normal(loc_, shape_of(count)), -2), -1);
  }
  AnyTensor log_prob(const AnyTensor& value) const override {
    return whitened_square(unsqueeze(as_event(value) - loc_, -1)) * -0.5 - log_volume() -
           size() * log_normalizer;
  }
  AnyTensor entropy() const override { return expand(log_volume() + size() * (log_normalizer + 0.5), batch); }
  AnyTensor mean() const override { return loc_; }
  AnyTensor variance() const override { return expand(sum(square(factor_), -1), loc_.shape()); }
  AnyTensor divergence_from(const Law& other) const override {
    const auto& q = static_cast<const MultivariateNormal&>(other);
    return q.log_volume() - log_volume() +
           (q.whitened_square(factor_) + q.whitened_square(unsqueeze(loc_ - q.loc_, -1)) - size()) / 2;
  }

 private:
  double size() const { return static_cast<double>(event[0]); }
  AnyTensor log_volume() const { return sum(log(diagonal(factor_, 0, -2, -1)), -1); }
  /// The sum of the squared Mahalanobis lengths of `columns`.
  AnyTensor whitened_square(const AnyTensor& columns) const {
    const DType dtype = promote_types(factor_.dtype(), columns.dtype());
    return sum(
        square(linalg::solve_triangular(cast(factor_, dtype), cast(columns, dtype), false, true, false)),
        {-2, -1});
  }

  AnyTensor loc_;
  /// It keeps its own batch, so that one matrix may serve many means.
  AnyTensor factor_;
};

}  // namespace

LawPointer normal(const Pair& parameters, bool validates) {
  return std::make_shared<Normal>(parameters[0], parameters[1], validates);
}
LawPointer uniform(const Pair& parameters, bool validates) {
  return std::make_shared<Uniform>(parameters[0], parameters[1], validates);
}

LawPointer multivariate_normal(const AnyTensor& loc, const AnyTensor& covariance, const AnyTensor& precision,
                               const AnyTensor& scale_tril, bool validates) {
  if (std::ranges::count_if(std::array{covariance, precision, scale_tril}, &AnyTensor::defined) != 1)
    fail("MultivariateNormal: expected exactly one of covariance_matrix, precision_matrix and scale_tril");
  const AnyTensor& given = covariance.defined() ? covariance : precision.defined() ? precision : scale_tril;
  if (loc.rank() < 1 || given.rank() < 2 || given.shape()[-1] != loc.shape()[-1] ||
      given.shape()[-2] != loc.shape()[-1])
    fail("MultivariateNormal: expected a loc [..., n] and a matrix [..., n, n], got {} and {}", loc.shape(),
         given.shape());
  const DType dtype = promote_types(promote_types(loc.dtype(), given.dtype()), DType::f32);
  AnyTensor factor = cast(given, dtype);
  if (covariance.defined()) factor = linalg::cholesky(factor, false);
  if (precision.defined()) {
    // With its rows and columns reversed, a precision has the factor whose inverse is lower triangular.
    const AnyTensor inverse = transposed(flip(linalg::cholesky(flip(factor, {-2, -1}), false), {-2, -1}));
    factor = linalg::solve_triangular(
        inverse, diag_embed(full_like(factor, 1, Shape(loc.shape()[-1])), 0, -2, -1), false, true, false);
  }
  return std::make_shared<MultivariateNormal>(cast(loc, dtype), factor, validates);
}

}  // namespace kiln::detail::distributions
