// Gradients of gradients, gradients of chosen tensors, custom rules, and the checks by finite differences.
#include "autodiff/helpers.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(HigherOrder);

using T = Tensor<>;

TEST_P(HigherOrder, GradientsCanBeDifferentiatedAgainAndAgain) {
  const T x = leaf({1, 2});
  const T slope = sum(x * x * x).backward({.create_graph = true})[x];
  const T curvature = sum(slope).backward({.create_graph = true})[x];
  EXPECT_TRUE(holds(slope, {3, 12}));
  EXPECT_TRUE(holds(curvature, {6, 12}));
  EXPECT_TRUE(holds(sum(curvature).backward()[x], {6, 6}));
}

TEST_P(HigherOrder, ASavedResultKeepsItsHistory) {
  const T x = leaf({0});
  T derivative = exp(2 * x);
  for (const double want : {2, 4, 8}) {
    derivative = derivative.backward({.create_graph = true})[x];
    EXPECT_TRUE(holds(derivative, {want}));
  }
}

TEST_P(HigherOrder, OnlyCreateGraphTracksGradientsWhateverTheMode) {
  const T x = leaf({3});
  const T v = leaf({5});
  const T y = x * x;
  EXPECT_FALSE(y.backward(v, {.retain_graph = true})[x].requires_grad());
  T product;
  {
    const NoGrad no_grad;
    product = y.backward(v, {.create_graph = true})[x];
    EXPECT_FALSE(is_grad_enabled());
  }
  const Gradients gradients = product.backward();
  EXPECT_TRUE(holds(gradients[x], {10}));
  EXPECT_TRUE(holds(gradients[v], {6}));
}

TEST_P(HigherOrder, ARecordedPassLeavesNothingBehind) {
  const T x = leaf({1, 2});
  const std::int64_t before = settled_stats().bytes_in_use;
  EXPECT_TRUE(sum(tanh(x) * exp(x)).backward({.create_graph = true})[x].requires_grad());
  EXPECT_EQ(settled_stats().bytes_in_use, before);
}

TEST_P(HigherOrder, RetainGradCountsEveryUse) {
  const T x = leaf({1, 2});
  const T hidden = 2 * x;
  const T earlier = hidden * 3;
  hidden.retain_grad();
  const T last = square(hidden).retain_grad();
  const Gradients gradients = (last + earlier).backward(tensor({1.0, 10.0}));
  EXPECT_TRUE(holds(gradients[last], {1, 10}));
  EXPECT_TRUE(holds(gradients[hidden], {7, 110}));
  EXPECT_TRUE(holds(gradients[x], {14, 220}));
  EXPECT_ERROR("retain_grad: the tensor is not tracked", ones({1}).retain_grad());
}

TEST_P(HigherOrder, InputsChooseTheGradientsAndSpareTheRest) {
  const T x = leaf({2});
  const nn::Parameter<> w(tensor({3.0}));
  const T hidden = square(x);
  const T y = hidden * w.value();
  const Gradients chosen = y.backward({.inputs = {hidden, w}});
  EXPECT_EQ(chosen.size(), 2U);
  EXPECT_TRUE(holds(chosen[hidden], {3}));
  EXPECT_TRUE(holds(chosen[w], {4}));
  EXPECT_ERROR("it is not among backward's inputs", chosen[x]);
  EXPECT_TRUE(holds(hidden.backward({.inputs = std::vector{x}})[x], {4}))
      << "what square saved is still there";

  EXPECT_EQ((x * 2).backward({.inputs = std::vector{w.cell()}}).size(), 0U);
  EXPECT_ERROR("backward: input 1 is not tracked", y.backward({.inputs = {x, x.detach()}}));
  EXPECT_ERROR("backward: the list of inputs is empty", y.backward({.inputs = std::vector<T>()}));
}

TEST_P(HigherOrder, ARuleOffThePathToTheInputsDoesNotRun) {
  const T x = leaf({2});
  const T w = leaf({3});
  const T side =
      custom_gradient(tensor({5.0}), {w}, [](const T& /*g*/) -> std::vector<T> { throw Error("ran"); });
  EXPECT_TRUE(holds((x * side).backward({.inputs = {x}})[x], {5}));
}

TEST_P(HigherOrder, ACustomRuleReplacesTheHistory) {
  const T x = leaf({1, 2});
  const T unused = leaf({1});
  const T narrow = leaf({1, 1}, DType::f16);
  const T y = custom_gradient(round(x / 3), {x, unused, narrow},
                              [](const T& g) { return std::vector{g / 3, T(), g}; });
  EXPECT_TRUE(holds(y, {0, 1}));
  const Gradients gradients = sum(6 * y).backward();
  EXPECT_TRUE(holds_about(gradients[x], {2, 2}));
  EXPECT_FALSE(gradients.contains(unused));
  EXPECT_EQ(gradients[narrow].dtype(), DType::f16);
  EXPECT_ERROR("an earlier backward freed what custom_gradient saved", sum(y).backward());
  EXPECT_FALSE(custom_gradient(x, {x.detach()}, [](const T& g) { return std::vector{g}; }).requires_grad());
}

TEST_P(HigherOrder, ACustomRuleIsChecked) {
  const T x = leaf({1, 2});
  const auto with = [&](const std::vector<T>& given) {
    return sum(custom_gradient(x, {x}, [=](const T& /*g*/) { return given; }));
  };
  EXPECT_ERROR("a gradient for each of 1 inputs, got 2", with({x, x}).backward());
  EXPECT_ERROR("custom_gradient: expected a gradient of shape [2]", with({ones({1})}).backward());
  EXPECT_ERROR("got [2] on general-noshuffle", with({x.to(device_named("general-noshuffle"))}).backward());
  EXPECT_ERROR("only floating tensors",
               custom_gradient(arange(2), {x}, [](const T& g) { return std::vector{g}; }));
}

TEST_P(HigherOrder, ACustomRuleMustNotReadAVariableThatHasChanged) {
  const T x = leaf({3});
  const auto slope = [&](const auto& square_of) {
    T h = x;
    for (int i = 0; i < 2; ++i) h = square_of(h);
    return h.backward()[x];
  };
  EXPECT_ERROR("capture the tensor by value", slope([](const T& h) {
                 return custom_gradient(h * h, {h},
                                        [&](const T& g) { return std::vector{2 * g * h.detach()}; });
               }));
  const auto rule = [](const T& g, const T& h, double factor) {
    return std::vector{factor * g * h + 0 * rand({1})};
  };
  EXPECT_TRUE(holds(
      slope([&](const T& h) { return custom_gradient(h * h + 0 * rand({1}), {h}, rule, h, 2.0); }), {108}));
}

TEST_P(HigherOrder, ACustomRuleMayCallBackwardAndBeDifferentiated) {
  const T x = leaf({2});
  const T cube = custom_gradient(tensor({8.0}), {x}, [x](const T& g) {
    return std::vector{(x * x * x).backward(g, {.create_graph = true})[x]};
  });
  {
    const NoGrad no_grad;
    const T slope = cube.backward({.retain_graph = true})[x];
    EXPECT_TRUE(holds(slope, {12}));
    EXPECT_FALSE(slope.requires_grad());
  }
  EXPECT_TRUE(holds((cube * x).backward({.create_graph = true})[x].backward()[x], {48}));
}

TEST_P(HigherOrder, GradcheckAcceptsRightGradients) {
  const T x = random_leaf({2, 3});
  const auto mixed = [](const T& a, const T& b, const T& c) {
    return std::vector{sin(a) * b * c, argmax(a, 1), sum(b), c};
  };
  EXPECT_TRUE(gradcheck(mixed, {x, x, x.detach()}));
  EXPECT_TRUE(gradgradcheck(mixed, {x, x, x.detach()}));
  EXPECT_TRUE(gradgradcheck([](const std::vector<T>& all) { return exp(all[0]); }, std::vector{x},
                            {.fast_mode = true}));
}

TEST_P(HigherOrder, PiecewiseLinearActivationsHaveSecondDerivativesOfZero) {
  const T x = leaf({0.5, -2}, DType::f32);
  const std::vector<std::pair<T, std::vector<double>>> slopes = {
      {relu(x), {1, 0}}, {leaky_relu(x, 0.25), {1, 0.25}}, {hardtanh(x), {1, 0}}, {relu6(x), {1, 0}}};
  for (const auto& [y, want] : slopes) {
    const T slope = sum(y).backward({.create_graph = true})[x];
    EXPECT_TRUE(holds(slope, want));
    EXPECT_TRUE(holds(sum(slope).backward()[x], {0, 0}));
  }
}

TEST_P(HigherOrder, GradcheckFindsWrongGradients) {
  const T x = leaf({1, 2}, DType::f64);
  const auto wrong = [](const T& a) {
    return custom_gradient(a * 2, {a}, [](const T& g) { return std::vector{g * tensor({2, 3})}; });
  };
  EXPECT_ERROR("gradcheck: the derivative of element 1 of result 0 by element 1 of input 0 is 3, but",
               gradcheck(wrong, {x}));
  EXPECT_FALSE(gradcheck(wrong, {x}, {.raise_exception = false, .fast_mode = true}));
  EXPECT_FALSE(gradcheck([](const T& a) { return a.detach(); }, {x}, {.raise_exception = false}));

  const auto right_once = [](const T& a) {
    return custom_gradient(a * a, {a}, [a](const T& g) { return std::vector{2 * g * a.detach()}; });
  };
  EXPECT_TRUE(gradcheck(right_once, {x}));
  EXPECT_ERROR("gradgradcheck: the derivative of element 0", gradgradcheck(right_once, {x}));
  EXPECT_ERROR("no input is tracked", gradcheck(wrong, {x.detach()}));
  EXPECT_ERROR("expected a positive eps", gradcheck(wrong, {x}, {.eps = 0}));
  EXPECT_ERROR("at most 2^26 pairs", gradcheck([](const T& a) { return a; }, {random_leaf({10'000})}));
}

}  // namespace
}  // namespace kiln::test
