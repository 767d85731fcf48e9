#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/scalar_functions.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/references.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Activations);

using T = Tensor<>;
using Values = std::vector<double>;
using enum Takes;
using enum Gives;

double logistic(double a) { return 1 / (1 + std::exp(-a)); }
double ramp(double a) { return std::clamp(a + 3, 0.0, 6.0) / 6; }
double gelu_by_tanh(double a) {
  return a / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a)));
}

const Unary activations[] = {
    {"relu6", relu6, [](double a) { return std::clamp(a, 0.0, 6.0); }, numbers, same, -2, 8},
    {"hardtanh", [](T x) { return hardtanh(std::move(x)); },
     [](double a) { return std::clamp(a, -1.0, 1.0); }, reals, same},
    {"leaky_relu", [](T x) { return leaky_relu(std::move(x), -0.3); },
     [](double a) { return a > 0 ? a : -0.3 * a; }, reals, same},
    {"elu", [](T x) { return elu(std::move(x), 1.7); },
     [](double a) { return a > 0 ? a : 1.7 * std::expm1(a); }, reals, same},
    {"celu", [](T x) { return celu(std::move(x), 1.7); },
     [](double a) { return a > 0 ? a : 1.7 * std::expm1(a / 1.7); }, reals, same},
    {"selu", selu,
     [](double a) { return a > 0 ? 1.0507009873554805 * a : 1.7580993408473766 * std::expm1(a); }, reals,
     same},
    {"gelu", [](T x) { return gelu(std::move(x)); },
     [](double a) { return a / 2 * std::erfc(-a / std::numbers::sqrt2); }, reals, same, -4, 4},
    {"gelu by tanh", [](T x) { return gelu(std::move(x), Approximate::tanh); }, gelu_by_tanh, reals, same, -4,
     4},
    {"logsigmoid", logsigmoid, [](double a) { return std::min(a, 0.0) - std::log1p(std::exp(-std::abs(a))); },
     reals, same},
    {"hardsigmoid", hardsigmoid, ramp, reals, same, -4, 4},
    {"silu", silu, [](double a) { return a * logistic(a); }, reals, same, -4, 4},
    {"hardswish", hardswish, [](double a) { return a * ramp(a); }, reals, same, -4, 4},
    {"mish", mish, [](double a) { return a * std::tanh(std::log1p(std::exp(a))); }, reals, same, -4, 4},
    {"softplus", [](T x) { return softplus(std::move(x), 2, 3); },
     [](double a) { return a > 1.5 ? a : std::log1p(std::exp(2 * a)) / 2; }, reals, same},
    {"softsign", softsign, [](double a) { return a / (1 + std::abs(a)); }, anything, real},
};

TEST_P(Activations, ValuesAndGradients) {
  std::vector<Case> cases;
  for (const Unary& activation : activations) cases.push_back(case_of(activation, {3, 4, 8}));
  check(cases);
}

TEST_P(Activations, LargeInputsOverflowNowhere) {
  for (const Unary& activation : activations) {
    SCOPED_TRACE(activation.name);
    const Values far{-1e4, -100, -30, 30, 100, 1e4};
    const Values got = activation.op(to_tensor({{6}, far})).to_vector<double>();
    const Values slope = slopes(activation.op, far);
    for (std::size_t i = 0; i < far.size(); ++i) {
      const double want = activation.reference(far[i]);
      EXPECT_NEAR(got[i], want, 1e-6 * (1 + std::abs(want))) << far[i];
      EXPECT_NEAR(slope[i], (activation.reference(far[i] + 1e-3) - want) / 1e-3, 1e-5) << far[i];
    }
    EXPECT_TRUE(holds(activation.op(tensor({nan})), {nan}));
  }
}

TEST_P(Activations, GradientsAtKinksAreThoseOfPyTorch) {
  EXPECT_EQ(slopes(relu6, {0, 3, 6}), (Values{0, 1, 0}));
  EXPECT_EQ(slopes(hardsigmoid, {-3, 3}), (Values{0, 0}));
  EXPECT_EQ(slopes(hardswish, {-3, 0, 3}), (Values{0, 0.5, 1}));
  EXPECT_EQ(slopes([](T x) { return leaky_relu(std::move(x), 0.25); }, {0}), (Values{0.25}));
  EXPECT_EQ(slopes([](T x) { return elu(std::move(x), 2); }, {0}), (Values{2}));
}

TEST_P(Activations, PreluAndGlu) {
  const auto leak = [](const Shape& along) {
    return [along](const Arrays& x) {
      return zip(x[0], {along, x[1].values}, [](double a, double b) { return a > 0 ? a : a * b; });
    };
  };
  const auto gate = [](const Arrays& x) {
    Array result = Array::filled({3, 2, 5});
    for (const Index& at : Indices(result.shape))
      result[at] = x[0][at] * logistic(x[0][with(at, 1, at[1] + 2)]);
    return result;
  };
  const auto with_prelu = [](Operands& x) { return prelu(x[0], x[1]); };
  check({{"prelu", {{{2, 3, 4}}, {{3}}}, with_prelu, leak({3, 1})},
         {"prelu", {{{5}}, {{1}}}, with_prelu, leak({})},
         {"prelu", {{{}}, {{1}}}, with_prelu, leak({})},
         {"glu", {{{3, 4, 5}}}, [](Operands& x) { return glu(x[0], -2); }, gate}});
}

TEST_P(Activations, BadArgumentsAreRefused) {
  const T x = ones({2, 3});
  EXPECT_ERROR("prelu: expected a weight of shape [1] or [3] for an input of shape [2, 3], got [2]",
               prelu(x, ones({2})));
  EXPECT_ERROR("prelu: the input is f32 but the weight is f64", prelu(x, ones({3}, {.dtype = DType::f64})));
  EXPECT_ERROR("glu: expected an even size along axis 1, got shape [2, 3]", glu(x));
  EXPECT_ERROR("celu: alpha must not be 0", celu(x, 0));
  EXPECT_ERROR("hardtanh: min 2 is not at most max 1", hardtanh(x, 2, 1));
}

}  // namespace
}  // namespace kiln::test
