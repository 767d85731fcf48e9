#include "distributions/draws.hpp"

#include "kiln/array/special.hpp"
#include "kiln/tensor/random.hpp"
#include "ops/complex.hpp"
#include "ops/composite/primitive.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail::distributions {
namespace {

/// Each attempt succeeds at least 19 times in 20, so all fail for fewer than one draw in 10^10.
constexpr int attempts = 8;

/// Marsaglia and Tsang's rejection method, for the concentration plus 1, and then one step down.
AnyTensor log_gamma_by_rejection(const AnyTensor& alpha) {
  const auto log_uniform = [&] { return log1p(-draw_uniform(alpha, alpha.shape())); };
  const AnyTensor d = alpha + 2.0 / 3;
  AnyTensor chosen = full_like(alpha, 0);
  for (int attempt = 0; attempt < attempts; ++attempt) {
    const AnyTensor z = draw_normal(alpha, alpha.shape());
    const AnyTensor step = z / sqrt(d * 9);
    const AnyTensor log_cube = log1p(where(step > -1, step, 0)) * 3;
    const AnyTensor bound = square(z) / 2 + d * (log_cube - map(Fn::expm1, log_cube));
    chosen = where((step > -1) & (log_uniform() < bound), log_cube, chosen);
  }
  return log(d) + chosen + log_uniform() / alpha;
}

/// How the logarithm y of a variate moves with the concentration while its quantile stays. That is the
/// integral of `(u - digamma(alpha)) density(u) / density(y)` from y up, and also minus the one from y down.
AnyTensors slope_of_quantile(const ops::Primitive& /*op*/, AnyTensors& inputs) {
  const AnyTensor alpha = unsqueeze(inputs[0], -1);
  const AnyTensor y = unsqueeze(inputs[1], -1);
  const AnyTensor x = exp(y);
  const AnyTensor centred = y - digamma(alpha);
  const auto counting = [&](std::int64_t count) { return cast(iota(y.executor(), count), y.dtype()); };

  // Below 1 the exponential's power series is integrated term by term.
  const AnyTensor k = counting(20);
  const AnyTensor terms =
      (1 - k % 2 * 2) * exp(x + k * y - lgamma(k + 1)) * (1 / (alpha + k) - centred) / (alpha + k);

  // Elsewhere a double-exponential rule runs away from the mode, so that the density only falls.
  constexpr double spacing = 0.125;
  const AnyTensor t = counting(64) * spacing - 3.5;
  const AnyTensor node = where(x < alpha, -exp(t - exp(-t)), exp(t - exp(-t))) / (abs(x - alpha) + sqrt(x));
  const AnyTensor v = minimum(node, 40.0);
  const AnyTensor areas =
      (centred + v) * exp((alpha - x) * v - x * (map(Fn::expm1, v) - v)) * node * (1 + exp(-t)) * spacing;
  return {where(inputs[1] < 0, sum(terms, -1), sum(areas, -1))};
}

ResultSpecs like_first(const ops::Primitive& /*op*/, Specs inputs) { return {*inputs[0]}; }

constexpr PrimitiveRules slope{"gamma slope", like_first, slope_of_quantile,
                               [](const ops::Primitive&, const PrimitiveGradient&) -> AnyTensors {
                                 fail("rsample: a Gamma, Beta or Dirichlet sample has no second derivative");
                               }};

/// Returns its second input, the variate, with the implicit gradient to its first, the concentration.
constexpr PrimitiveRules reparameterized{
    "gamma sample", like_first,
    [](const ops::Primitive&, AnyTensors& inputs) -> AnyTensors { return {distinct(inputs[1])}; },
    [](const ops::Primitive&, const PrimitiveGradient& given) -> AnyTensors {
      return {given.gradients[0] * run_primitive({&slope}, {given.inputs[0], given.inputs[1]})[0]};
    }};

}  // namespace

AnyTensor draw_normal(const AnyTensor& like, const Shape& shape) {
  return random(like.executor(), {{shape, like.dtype()}, ops::Random::Distribution::normal});
}

AnyTensor draw_uniform(const AnyTensor& like, const Shape& shape) {
  return random(like.executor(), {{shape, like.dtype()}, ops::Random::Distribution::uniform});
}

AnyTensor draw_log_gamma(const AnyTensor& concentration, const Shape& shape) {
  const AnyTensor alpha = expand(concentration, shape);
  return run_primitive({&reparameterized}, {alpha, log_gamma_by_rejection(stop_gradient(alpha))})[0];
}

}  // namespace kiln::detail::distributions
