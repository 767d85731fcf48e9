#include "kiln/array/special.hpp"

#include <array>
#include <cmath>
#include <numbers>

#include "array/operands.hpp"
#include "ops/composite/primitive.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

using std::numbers::pi;

/// The Bernoulli numbers B(2), B(4) and so on, which are the coefficients of the asymptotic series.
constexpr std::array bernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                               5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

/// The recurrence `gamma(x + 1) = x gamma(x)` moves an argument up by `shift`, from where `terms` of the
/// asymptotic series reach the precision of its dtype.
struct Series {
  explicit Series(const AnyTensor& x)
      : shift(x.dtype() == DType::f64 ? 10 : 5), terms(x.dtype() == DType::f64 ? 8 : 4) {}

  /// The sum over k from 1 of `B(2k) weight(2k) / z^(2k)`, for a tensor or a number.
  template <class Number, class Weight>
  Number at(const Number& z, const Weight& weight) const {
    const Number inverse_square = 1.0 / (z * z);
    Number total = inverse_square * (bernoulli[terms - 1] * weight(2.0 * terms));
    for (int k = terms - 1; k > 0; --k) total = (total + bernoulli[k - 1] * weight(2.0 * k)) * inverse_square;
    return total;
  }

  int shift;
  int terms;
};

/// x less the nearest integer, times pi. Reflection needs its sine or tangent, which have the period 1 up to
/// sign.
AnyTensor angle_of(const AnyTensor& x) { return (x - map(Fn::round, x)) * pi; }

/// Stirling's series as a difference from its value at 1, which keeps the root there exact.
AnyTensor log_gamma_of_positive(const AnyTensor& x) {
  const Series series(x);
  const auto weight = [](double power) { return 1 / (power * (power - 1)); };
  const double base = series.shift + 1;
  const AnyTensor t = x - 1;
  const AnyTensor z = x + series.shift;
  AnyTensor total = (z - 0.5) * log1p(t / base) + t * (std::log(base) - 1) +
                    (z * series.at(z, weight) - base * series.at(base, weight)) - log(x);
  for (int k = 2; k <= series.shift; ++k) total = total - log1p(t / k);
  return total;
}

AnyTensor polygamma_of_positive(std::int64_t order, const AnyTensor& x) {
  const Series series(x);
  const auto n = static_cast<double>(order);
  const std::int64_t shift = series.shift + 2 * order;
  const AnyTensor z = x + shift;
  AnyTensor steps = pow(x, -n - 1);
  for (std::int64_t k = 1; k < shift; ++k) steps = steps + pow(x + k, -n - 1);
  if (order == 0) return log(z) - 0.5 / z - series.at(z, [](double power) { return 1 / power; }) - steps;
  const auto weight = [&](double power) { return std::tgamma(power + n) / std::tgamma(power + 1); };
  const AnyTensor tail = (std::tgamma(n) + std::tgamma(n + 1) * 0.5 / z + series.at(z, weight)) * pow(z, -n);
  return (tail + steps * std::tgamma(n + 1)) * (order % 2 == 1 ? 1.0 : -1.0);
}

/// The sum over k of `coefficient(k) x^k`, to the given degree.
template <class Coefficient>
AnyTensor polynomial(const AnyTensor& x, int degree, const Coefficient& coefficient) {
  AnyTensor total = x * coefficient(degree);
  for (int k = degree - 1; k > 0; --k) total = (total + coefficient(k)) * x;
  return total + coefficient(0);
}

/// A Chebyshev fit of `erfinv(y) / y` in `1.25 + 24 / (log(1 - y^2) - 12)`. It is as accurate as
/// f32, and one step of Halley's method makes it as accurate as f64.
AnyTensors compute_inverse_erf(const ops::Primitive& /*op*/, AnyTensors& inputs) {
  static constexpr std::array fit{2.516988177,    2.840591552,   0.9334859153, 0.6503444464, 0.9456321961,
                                  -0.09817105919, 0.1300740518,  1.031039949,  -0.295482795, -0.7041954566,
                                  1.06479063,     0.452787135,   -1.021084943, 0.188852002,  0.663174734,
                                  -0.3411405579,  -0.1208197247, 0.2032207124};
  const AnyTensor size = abs(inputs[0]);
  const AnyTensor rest = 1 - size;
  const AnyTensor logarithm = log(rest * (size + 1));
  AnyTensor root =
      inputs[0] * polynomial(24.0 / (logarithm - 12) + 1.25, fit.size() - 1, [](int k) { return fit[k]; });
  if (root.dtype() == DType::f64) {
    const AnyTensor far = map(Fn::sign, root) * (rest - map(Fn::erfc, abs(root)));
    const AnyTensor excess = where(size < 0.5, map(Fn::erf, root) - inputs[0], far);
    const AnyTensor newton = excess * exp(square(root)) * (std::sqrt(pi) / 2);
    root = root - newton / (root * newton + 1);
  }
  return {where(equal(rest, 0), inputs[0] * infinite, root)};
}

constexpr PrimitiveRules inverse_erf{
    .name = "erfinv",
    .results = [](const ops::Primitive&, Specs inputs) { return ResultSpecs{*inputs[0]}; },
    .compute = compute_inverse_erf,
    .gradients = [](const ops::Primitive&, const PrimitiveGradient& given) -> AnyTensors {
      return {given.gradients[0] * exp(square(given.results[0])) * (std::sqrt(pi) / 2)};
    },
    .fuses = true};

}  // namespace

// In each function, a branch that is not taken gets a harmless argument, since its gradient counts as zero
// times its slope.

AnyTensor lgamma(const AnyTensor& x) {
  return in_compute_type("lgamma", x, [](const AnyTensor& z) {
    const AnyTensor is_positive = z > 0;
    const AnyTensor right = log_gamma_of_positive(where(is_positive, z, 1 - z));
    const AnyTensor reflected = std::log(pi) - log(abs(sin(angle_of(where(is_positive, 0.5, z))))) - right;
    return where(isinf(z), infinite, where(is_positive, right, reflected));
  });
}

AnyTensor digamma(const AnyTensor& x) { return polygamma(0, x); }

AnyTensor polygamma(std::int64_t n, const AnyTensor& x) {
  constexpr std::int64_t highest_order = 20;
  if (n < 0 || n > highest_order) fail("polygamma: expected an order from 0 to {}, got {}", highest_order, n);
  return in_compute_type("polygamma", x, [&](const AnyTensor& z) {
    const AnyTensor is_negative = z < 0;
    if (n > 1)
      return polygamma_of_positive(
          n, z + zero_if_all(!is_negative, "polygamma", "above order 1 it takes no negative number"));
    const AnyTensor right = polygamma_of_positive(n, where(is_negative, 1 - z, z));
    const AnyTensor angle = angle_of(where(is_negative, z, 0.25));
    const AnyTensor reflected =
        n == 0 ? where(equal(angle, 0), not_a_number, right - pi * cos(angle) / sin(angle))
               : square(pi / sin(angle)) - right;
    return where(is_negative, reflected, right);
  });
}

AnyTensor mvlgamma(const AnyTensor& x, std::int64_t p) {
  if (p < 1) fail("mvlgamma: expected a positive dimension, got {}", p);
  return in_compute_type("mvlgamma", x, [&](const AnyTensor& z) {
    const auto pairs = static_cast<double>(p) * static_cast<double>(p - 1) / 2;
    return sum(lgamma(unsqueeze(z, -1) - cast(iota(z.executor(), p), z.dtype()) * 0.5), -1) +
           pairs / 2 * std::log(pi);
  });
}

AnyTensor erfinv(const AnyTensor& x) {
  return in_compute_type("erfinv", x,
                         [](const AnyTensor& y) { return run_primitive({&inverse_erf}, {y})[0]; });
}

// The power series near zero, and the asymptotic one beyond.
AnyTensor i0(const AnyTensor& x) {
  return in_compute_type("i0", x, [](const AnyTensor& z) {
    const int border = z.dtype() == DType::f64 ? 20 : 8;
    const AnyTensor is_near = abs(z) <= border;
    const AnyTensor near = polynomial(square(where(is_near, z, 0) / border), 2 * border, [&](int k) {
      return std::pow(std::pow(border / 2.0, k) / std::tgamma(k + 1), 2);
    });
    const AnyTensor far = where(is_near, border, abs(z));
    const AnyTensor series = polynomial(border / far, 3 * border / 2, [&](int k) {
      return std::pow(std::tgamma(k + 0.5), 2) / (pi * std::tgamma(k + 1) * std::pow(2.0 * border, k));
    });
    return where(is_near, near, exp(far - 0.5 * log(far * (2 * pi))) * series);
  });
}

AnyTensor sinc(const AnyTensor& x) {
  return in_compute_type("sinc", x, [](const AnyTensor& z) {
    // Near zero the quotient's derivative cancels, and the power series takes over.
    const AnyTensor is_near = abs(z) < 0.25;
    const AnyTensor near = polynomial(square(where(is_near, z, 0) * pi), z.dtype() == DType::f64 ? 8 : 4,
                                      [](int k) { return std::pow(-1.0, k) / std::tgamma(2 * k + 2); });
    const AnyTensor far = where(is_near, 1, z) * pi;
    return where(is_near, near, sin(far) / far);
  });
}

AnyTensor logit(const AnyTensor& x, std::optional<double> eps) {
  return in_compute_type("logit", x, [&](const AnyTensor& given) {
    const AnyTensor p = eps ? where(given < *eps, *eps, clamp(given, {}, 1 - *eps)) : given;
    return log(p / (1 - p));
  });
}

AnyTensor xlogy(const Operand& x, const Operand& y) {
  const auto [a, b] = promoted_pair(x, y);
  const AnyTensor is_void = equal(a, 0) & ((b <= 0) | isinf(b));
  return cast(widen(a) * log(where(is_void, 1, widen(b))), a.dtype());
}

}  // namespace kiln::detail
