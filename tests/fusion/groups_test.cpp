#include <bit>
#include <cmath>
#include <functional>
#include <thread>

#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Fused, fused_device_names());

using Formula = std::function<Tensor<>(const Tensor<>&)>;

/// The cost of `formula` on an input of `shape`, after checking its values against the unfused device's.
Cost check_formula(const Shape& shape, const Formula& formula) {
  const Array input = Rng(1).array(shape);
  const Tensor<> x = to_tensor(input, DType::f32);
  Tensor<> result;
  const Cost cost = cost_of([&] { result = formula(x); });
  const DeviceGuard unfused(Device("cpu-nofusion"));
  EXPECT_TRUE(is_near(Array::of(result), Array::of(formula(to_tensor(input, DType::f32))), 1e-5));
  return cost;
}

Tensor<> gelu(const Tensor<>& x) { return 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x))); }

Tensor<> layer_norm(const Tensor<>& x) {
  const Tensor<> centred = x - mean(x, -1, true);
  return centred * rsqrt(mean(square(centred), -1, true) + 1e-5);
}

TEST_P(Fused, FormulasAreOneKernelAndOneBuffer) {
  const std::vector<std::pair<const char*, Formula>> formulas = {
      {"gelu", gelu},
      {"layer norm", layer_norm},
      {"softmax",
       [](const Tensor<>& x) {
         const Tensor<> powers = exp(x - amax(x, -1, true));
         return powers / sum(powers, -1, true);
       }},
      {"softmax without keepdim", [](const Tensor<>& x) { return exp(x) / sum(exp(x), 2).unsqueeze(2); }},
      {"log_softmax", [](const Tensor<>& x) { return log_softmax(x, 1); }},
      {"batch statistics", [](const Tensor<>& x) { return mean(x * x, {0, 1}) - square(mean(x, {0, 1})); }},
      {"two products", [](const Tensor<>& x) { return sin(x) * 2 + cos(x) * 3; }},
      {"broadcast", [](const Tensor<>& x) { return exp(x.select(0, 1)) * 2 + x; }},
      {"views",
       [](const Tensor<>& x) { return ((x + 1).transpose(0, 2).slice(0, 1, 9, 2) * 2).flatten(0, 0) - 1; }},
      {"casts",
       [](const Tensor<>& x) { return ((x * 100).to(DType::i8) + 100).to(DType::bf16).to(DType::f32); }},
      {"creation", [](const Tensor<>& x) { return x * arange(12) + ones({5, 1}); }},
  };
  for (const auto& [name, formula] : formulas) {
    SCOPED_TRACE(name);
    const Cost cost = check_formula({3, 5, 12}, formula);
    EXPECT_EQ(cost.launches, 1);
    EXPECT_EQ(cost.allocations, 1);
  }
}

TEST_P(Fused, RowsOfAnyLengthAreNormalised) {
  // From one lane to more steps than stay in registers, with and without whole vectors and a full last step.
  for (const int length : {2, 31, 132, 385, 1024, 1028, 4096, 4100}) {
    SCOPED_TRACE(length);
    EXPECT_EQ(check_formula({11, length}, [](const Tensor<>& x) { return softmax(layer_norm(x), 1) * 100; })
                  .launches,
              1);
  }
}

TEST_P(Fused, AChainStoresEachHeldResultInOneLaunch) {
  const Tensor<> x = tensor({1.F, 2.F});
  Tensor<> first;
  Tensor<> second;
  const Cost cost = cost_of([&] {
    first = x * 2 + 1;
    second = square(first) - x;
  });
  EXPECT_EQ(cost.launches, 1);
  EXPECT_EQ(cost.allocations, 2);
  EXPECT_TRUE(holds(first, {3, 5}) && holds(second, {8, 23}));
}

TEST_P(Fused, WhatNobodyHoldsIsNotComputed) {
  const Tensor<> x = tensor({{1.F, 2.F}, {3.F, 4.F}});
  const Cost cost = cost_of([&] { static_cast<void>(sum(exp(matmul(x, x)))); });
  EXPECT_EQ(cost.launches, 0);
  EXPECT_EQ(cost.allocations, 0);
}

TEST_P(Fused, ADeadInputGivesItsBufferAndALiveOneDoesNot) {
  Tensor<> x = tensor({1.F, 2.F});
  EXPECT_EQ(cost_of([&] { x = x * x + x; }).allocations, 0);
  const Tensor<> view = x.slice(0, 1);
  EXPECT_EQ(cost_of([&] { x += x * 2; }).allocations, 1);
  EXPECT_TRUE(holds(x, {6, 18}) && holds(view, {6}));
}

TEST_P(Fused, TheBackwardPassOfANormIsOneKernel) {
  const Tensor<> x = randn({6, 40}).require_grad();
  const Tensor<> seed = randn({6, 40});
  for (const Formula& formula :
       {Formula(layer_norm), Formula([](const Tensor<>& t) { return softmax(t, 1); })}) {
    const Tensor<> y = formula(x);
    Gradients gradients;
    EXPECT_EQ(cost_of([&] { gradients = y.backward(seed); }).launches, 1);
    EXPECT_TRUE(is_near(Array::of(sum(gradients[x], 1)), Array::filled({6}), 1e-5));
  }
}

TEST_P(Fused, ABiasGradientSharesItsKernelWithTheActivations) {
  const Tensor<> x = tensor({{1.F, -9.F}, {2.F, 3.F}, {-9.F, 4.F}}).require_grad();
  const Tensor<> bias = tensor({1.F, 1.F}).require_grad();
  const Tensor<> y = relu(x + bias);
  const Tensor<> seed = tensor({{1.F, 2.F}, {3.F, 4.F}, {5.F, 6.F}});
  Gradients gradients;
  EXPECT_EQ(cost_of([&] { gradients = y.backward(seed); }).launches, 1);
  EXPECT_TRUE(holds(gradients[x], {1, 0, 3, 4, 0, 6}) && holds(gradients[bias], {4, 10}));
}

TEST_P(Fused, AProductTakesBiasActivationAndAccumulation) {
  const std::vector<Formula> formulas = {
      [](const Tensor<>& x) { return relu(linear(x, x.select(0, 0), x.select(0, 1).select(0, 1))); },
      [](const Tensor<>& x) { return x + matmul(x, x.select(0, 2)); },
      [](const Tensor<>& x) { return relu(matmul(x, x) + x); },
  };
  for (const Formula& formula : formulas) {
    check_formula({3, 16, 16}, formula);
    const Cost cost = check_formula({3, 16, 16}, formula);
    // Only the CPU takes every epilogue; elsewhere a declined part is a kernel of its own, in place.
    EXPECT_LE(cost.launches, GetParam() == "cpu" ? 1 : 3);
    if (GetParam() != "cuda") {
      EXPECT_EQ(cost.allocations, 1);
    }
  }
}

TEST_P(Fused, AProductOfFoldedBatchesTakesItsActivation) {
  const Formula formula = [](const Tensor<>& x) { return relu(matmul(x.unsqueeze(1), x.slice(0, 0, 2))); };
  check_formula({3, 16, 16}, formula);
  // The second is the copy that folds the right operand.
  EXPECT_LE(check_formula({3, 16, 16}, formula).launches, GetParam() == "cpu" ? 2 : 3);
}

TEST_P(Fused, AProductThatIsHeldIsStoredWithoutItsEpilogue) {
  const Tensor<> x = tensor({{1.F, -2.F}, {0.F, 1.F}});
  const Tensor<> product = matmul(x, x);
  const Tensor<> activated = relu(product + x);
  EXPECT_TRUE(holds(activated, {2, 0, 0, 2}) && holds(product, {1, -4, 0, 1}));
}

TEST_P(Fused, AnOptimizerStepIsAFewLaunchesInPlace) {
  std::vector<Cell<>> parameters;
  Tensor<> loss = zeros({});
  for (int size = 1; size <= 10; ++size) {
    parameters.emplace_back(ones({size % 3 + 1, 4}).require_grad());
    loss += sum(square(parameters.back().value() * size));
  }
  optim::AdamW optimizer(parameters, {.lr = 0.5, .weight_decay = 0});
  const Gradients gradients = std::exchange(loss, {}).backward();

  // One launch counts the steps and one updates.
  const Cost cost = cost_of([&] { optimizer.step(gradients); });
  EXPECT_EQ(cost.launches, 2);
  EXPECT_EQ(cost.allocations, 0);
  for (const Cell<>& parameter : parameters) {
    EXPECT_TRUE(holds_about(parameter.value(), std::vector(parameter.value().numel(), 0.5)));
  }
}

TEST_P(Fused, ThePlanKnowsWhichResultIsReadTwice) {
  const Tensor<> a = tensor(1.F);
  const Tensor<> b = tensor(2.F);
  const Tensor<> c = tensor(4.F);
  const auto compute = [&](bool subtracts_e) {
    const Tensor<> d = a + b;
    const Tensor<> e = a + c;
    return d * e - (subtracts_e ? e : d);
  };
  EXPECT_EQ(compute(true).item<float>(), 10);
  EXPECT_EQ(compute(false).item<float>(), 12);
  EXPECT_EQ((a * b - b).item<float>(), 0);
  EXPECT_EQ((a * b - a).item<float>(), 1);
}

TEST_P(Fused, AQueuedValueMeetsItsOwnTranspose) {
  const auto doubled = [] { return tensor({{0.F}, {1.F}}) * 2; };
  const auto spread = [](const Tensor<>& v) { return v + 10 * v.transpose(0, 1); };
  const Tensor<> held = doubled();
  EXPECT_TRUE(holds(spread(held), {0, 20, 2, 22}));
  const Tensor<> result = spread(doubled());
  EXPECT_TRUE(holds(result, {0, 20, 2, 22}));

  Tensor<> a = tensor({{1.F, 2.F}, {3.F, 4.F}});
  a += a.transpose(0, 1);
  EXPECT_TRUE(holds(a, {2, 5, 5, 8}));
  for (int i = 0; i < 30; ++i) a = (a + a.transpose(0, 1)) / 2;
  EXPECT_TRUE(holds(a, {2, 5, 5, 8}));
}

TEST_P(Fused, ConstantsKeepEveryBit) {
  const Tensor<> x = tensor(1.F);
  const auto value_of = [](const Tensor<>& result) { return result.item<float>(); };
  const Tensor<> third = (x * 1) * (1 / 3.F);
  EXPECT_EQ(std::bit_cast<std::uint32_t>(value_of(third)), 0x3EAAAAABU);
  const Tensor<> not_a_number = (x * 1) * nan;
  const Tensor<> infinite = (x * 1) * -inf;
  EXPECT_TRUE(std::isnan(value_of(not_a_number)));
  EXPECT_EQ(value_of(infinite), -inf);
}

TEST_P(Fused, NewScalarsAndSliceStartsCompileNothing) {
  const Tensor<> x = tensor({1.F, 2.F, 3.F, 4.F, 5.F, 6.F, 7.F, 8.F, 9.F});
  for (int step = 0; step < 6; ++step) {
    Tensor<> y;
    const Cost cost = cost_of(
        [&] { y = (x * step).slice(0, step, step + 3) + full({3}, 0.5 * step) + arange(step, step + 3); });
    const double s = step;
    EXPECT_TRUE(holds(y, {s * (s + 1) + 1.5 * s, s * (s + 2) + 1.5 * s + 1, s * (s + 3) + 1.5 * s + 2}));
    EXPECT_EQ(cost.launches, 1);
    EXPECT_TRUE(step == 0 || cost.compilations == 0) << step;
  }
}

TEST_P(Fused, ManyUpdatesShareTheirKernelsInAnyNumberAndOrder) {
  const auto update = [](int count, int period) {
    std::vector<Tensor<>> values;
    values.reserve(count);
    for (int i = 1; i <= count; ++i)
      values.push_back(full({8 * i}, i, {.dtype = i % period == 0 ? DType::i32 : DType::f32}));
    const Cost cost = cost_of([&] {
      for (Tensor<>& value : values) value += 1;
    });
    for (int i = 1; i <= count; ++i) EXPECT_TRUE(holds(values[i - 1], std::vector(8 * i, i + 1.0))) << i;
    return cost;
  };
  EXPECT_LE(update(60, 2).launches, 4);
  EXPECT_EQ(update(75, 3).compilations, 0);
}

TEST_P(Fused, ALongChainRunsInPiecesWithBoundedMemory) {
  Tensor<> x = zeros({1000});
  const Tensor<> one = ones({1000});
  const Cost cost = cost_of([&] {
    for (int i = 0; i < 3000; ++i) x += one;
  });
  EXPECT_LE(cost.launches, 3000 / 32);
  EXPECT_EQ(cost.allocations, 0);
  EXPECT_TRUE(holds(x, std::vector(1000, 3000.0)));
}

TEST_P(Fused, ThreadsReadEachOthersQueuedTensors) {
  const Tensor<> shared = tensor({1.F, 2.F}) * 3;
  std::vector<Tensor<>> results(4);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    threads.emplace_back([&, i] {
      results[i] = shared * i;
      for (int step = 0; step < 500; ++step) results[i] += shared * shared - shared;
    });
  }
  // Each thread ends with ops in its queue.
  for (std::thread& thread : threads) thread.join();
  for (std::size_t i = 0; i < results.size(); ++i) {
    EXPECT_TRUE(holds(results[i], {3000 + 3 * static_cast<double>(i), 15000 + 6 * static_cast<double>(i)}));
  }
}

TEST_P(Fused, AFailedOpSparesWhatDoesNotDependOnIt) {
  const Tensor<> x = tensor({1.F, 2.F});
  const Tensor<> huge = x.unsqueeze(1).expand({2, std::int64_t{1} << 45}) * 2;
  const Tensor<> column = huge.select(1, 0);
  EXPECT_ERROR("out of memory", sync(device()));
  sync(device());

  const Tensor<> dependent = column + x * 2;
  const Tensor<> sibling = x * 3 + 1;
  EXPECT_TRUE(holds(sibling, {4, 7}));
  EXPECT_ERROR("out of memory", dependent.to_vector<float>());
}

TEST_P(Fused, RunningOutOfMemorySparesTheRestOfTheGroupAndTheRandomStream) {
  constexpr std::int64_t side = std::int64_t{1} << 22;
  const Tensor<> small = tensor({1.F, 2.F}) + rand({2}) * 0;
  const Tensor<> huge = small * randn({side, side, 1});
  EXPECT_ERROR("out of memory", sync(device()));
  EXPECT_TRUE(holds(small, {1, 2}));
  EXPECT_TRUE(holds(rand({2}) < 1, {1, 1}));
}

TEST_P(Fused, ABadIndexSparesTheRestOfTheGroupAndTheRandomStream) {
  const Tensor<> x = tensor({1.F, 2.F});
  Tensor<> bad = gather(x, 0, tensor({9}));
  for (int i = 0; i < 2; ++i) bad = bad * (rand({1}) > 0.1);
  const Tensor<> good = x + 1;
  EXPECT_ERROR("index 9", sync(device()));
  EXPECT_ERROR("index 9", bad.item<float>());
  EXPECT_TRUE(holds(good, {2, 3}));
  EXPECT_TRUE(holds(rand({2}) < 1, {1, 1}));
}

TEST_P(Fused, AProductRoundsAlikeInEverySweep) {
  const Tensor<> uniform = softmax(tensor(std::vector(8, -1e30F), {2, 4}) * 0.3, 1);
  EXPECT_TRUE(holds(uniform, std::vector(8, 0.25)));
}

}  // namespace
}  // namespace kiln::test
