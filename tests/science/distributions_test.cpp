#include <cmath>

#include "kiln/distributions.hpp"

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;

KILN_SUITE_ON(Distributions, main_device_names());

using namespace distributions;

constexpr std::int64_t draws = 20000;

/// Whether the mean of `values` over their first axis is within five standard errors of `want`.
testing::AssertionResult averages(const T& values, const T& want) {
  const T errors = abs(mean(values, 0) - want) / (sqrt(var(values, 0) / draws) + 1e-5);
  const auto worst = amax(errors).item<double>();
  return worst < 5 ? testing::AssertionSuccess() : testing::AssertionFailure() << worst << " standard errors";
}

/// Each family, with parameters that depend on a positive pair.
std::vector<Distribution<>> families(const T& p) {
  const T covariance = diag(p) + 0.3;
  return {Normal(p, p),
          Uniform(-p, p),
          Gamma(p, 2),
          Gamma(p * 30, p),
          Beta(p, 2),
          Dirichlet(p + 1),
          MultivariateNormal(p, covariance),
          MultivariateNormal(p, {.precision_matrix = covariance}),
          Independent(Normal(p, 2), 1),
          Bernoulli({.logits = p}),
          Categorical(p)};
}

TEST_P(Distributions, SamplesHaveTheStatedMomentsEntropyAndDivergence) {
  manual_seed(1);
  const std::vector<Distribution<>> all = families(tensor({0.4f, 2.5f}));
  const std::vector<Distribution<>> others = families(tensor({0.6f, 3.f}));
  for (std::size_t i = 0; i < all.size(); ++i) {
    SCOPED_TRACE(i);
    const Distribution<>& d = all[i];
    const T x = d.sample({draws});
    EXPECT_TRUE(averages(-d.log_prob(x), d.entropy()));
    EXPECT_TRUE(averages(d.log_prob(x) - others[i].log_prob(x), kl_divergence(d, others[i])));
    if (!is_floating(x.dtype())) continue;
    EXPECT_TRUE(averages(x, d.mean()));
    EXPECT_TRUE(averages(square(x - d.mean()), d.variance()));
  }
}

TEST_P(Distributions, AGammaSampleHasTheGradientOfItsMoments) {
  manual_seed(2);
  const T alpha = tensor({0.05f, 0.7f, 1.5f, 9.f, 4000.f});
  const T each = alpha.expand({draws, 5}).require_grad();
  const T x = Gamma(each, 1).rsample();
  EXPECT_TRUE(averages(sum(x).backward({.retain_graph = true})[each], ones({5})));
  EXPECT_TRUE(averages(sum(x * x).backward()[each], 2 * alpha + 1));
  EXPECT_FALSE(Gamma(each, 1).sample().requires_grad());
  EXPECT_ERROR("second derivative", hessian([](const T& a) { return Gamma(a, 1).rsample(); })(tensor(2.f)));
}

TEST_P(Distributions, AClassThatIsRuledOutIsNeverDrawnAndSpoilsNothing) {
  const T logits = tensor({0.0, -inf, 0.0}, {DType::f32}).require_grad();
  const Categorical d({.logits = logits});
  EXPECT_TRUE(holds(any(d.sample({draws}) == 1), {0}));
  EXPECT_TRUE(holds_about(d.entropy(), {std::log(2.0)}));
  EXPECT_TRUE(holds_about(d.entropy().backward()[logits], {0, 0, 0}));
}

TEST_P(Distributions, ASquashedDensityIntegratesToOneAndSurvivesSaturation) {
  const TanhTransformed d(Normal(0.3, 0.5));
  const T grid = linspace(-1, 1, 2001);
  EXPECT_NEAR(trapezoid(exp(d.log_prob(grid)), grid).item<double>(), 1, 1e-4);
  const auto [value, log_prob] = TanhTransformed(Normal(30, 0.01)).rsample_with_log_prob();
  EXPECT_TRUE(holds(value, {1}));
  EXPECT_NEAR(log_prob.item<double>(), 60, 6);
}

TEST_P(Distributions, BadArgumentsAreNamed) {
  EXPECT_ERROR("positive scale", Normal(0, -1).sample().item<float>());
  EXPECT_ERROR("from low to high", Uniform(0, 1).log_prob(tensor(2.f)).item<float>());
  EXPECT_TRUE(holds(Uniform(0, 1, false).log_prob(tensor(2.f)), {-inf}));
  EXPECT_TRUE(holds(Uniform(0, 1).log_prob(tensor({0.f, 1.f})), {0, -inf}));
  EXPECT_TRUE(holds_about(Categorical(tensor({1.f, 3.f})).log_prob(tensor(1.f)), {std::log(0.75)}));
  EXPECT_ERROR("whole numbers", Categorical(ones({2})).log_prob(tensor(0.5f)).item<float>());
  EXPECT_ERROR("no gradient", Bernoulli(tensor(0.5f)).rsample());
  EXPECT_ERROR("one family", kl_divergence(Normal(0, 1), Uniform(0, 1)));
  EXPECT_ERROR("ends in [2]", Dirichlet(ones({2})).log_prob(ones({3})));
}

}  // namespace
}  // namespace kiln::test
