// The two ways to trade time for memory: `checkpoint` and `checkpointing::Balanced`.
#include "autodiff/helpers.hpp"
#include "kiln/cpu.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Checkpoints);

using T = Tensor<>;

TEST_P(Checkpoints, CallTheFunctionOnceAndServeEachBackward) {
  const T x = leaf({1, 2});
  int calls = 0;
  const auto fourth = [&](const T& t) {
    ++calls;
    return square(square(t));
  };
  const T y = sum(checkpoint(fourth, x));
  EXPECT_TRUE(holds(y.backward({.retain_graph = true})[x], {4, 32}));
  EXPECT_TRUE(holds(y.backward()[x], {4, 32}));
  EXPECT_EQ(calls, 1);
  EXPECT_ERROR("an earlier backward freed what mul saved", y.backward());
}

TEST_P(Checkpoints, SaveOnlyTheirArguments) {
  const T x = random_leaf({1024}, DType::f32);
  const std::int64_t before = settled_stats().bytes_in_use;
  T y = checkpoint([](const T& t) { return sin(sin(sin(sin(t)))); }, x);
  EXPECT_EQ(settled_stats().bytes_in_use - before, 4096);
  static_cast<void>(sum(y).backward({.retain_graph = true}));
  EXPECT_EQ(settled_stats().bytes_in_use - before, 4096);
  y = {};
  EXPECT_EQ(settled_stats().bytes_in_use, before);
}

struct Noisy {
  nn::Parameter<> gain{ones({64})};
  mutable nn::Buffer<> calls{ones({1})};
  KILN_MODULE(gain, calls);

  T operator()(const T& x) const {
    calls.set(calls.value() + 1);
    return x * gain.value() * calls.value() * rand({64}) * rand({64});
  }
};

TEST_P(Checkpoints, RepeatRandomNumbersAndUpdateBuffersOnce) {
  const Noisy module;
  manual_seed(1);
  const T plain = Noisy()(ones({64})).detach();
  const T next = rand({4});

  manual_seed(1);
  const T y = checkpoint(module, ones({64}));
  const DeviceGuard elsewhere(device_named("general-noshuffle"));
  EXPECT_TRUE(holds_about(sum(y).backward()[module.gain], plain.to_vector<double>()));
  EXPECT_TRUE(holds(module.calls.value(), {2}));
  EXPECT_TRUE(holds(rand({4}, {.device = y.device()}), next.to_vector<double>()));
}

TEST_P(Checkpoints, SeeTheParametersOfTheFirstRun) {
  nn::Parameter<> w(tensor({3.0}));
  const T x = leaf({2});
  const T y = checkpoint([&](const T& t) { return square(t * w.value()); }, x);
  w.set(tensor({100.0}));
  EXPECT_TRUE(holds(y.backward()[x], {36}));
}

TEST_P(Checkpoints, NestCaptureTensorsReturnSeveralAndHaveSecondDerivatives) {
  const auto function = [](const T& x, const T& w) {
    const T shared = exp(w);
    const auto inner = [shared](const T& t, double factor) { return sin(t * shared) * factor; };
    return checkpoint([inner](const T& t) { return std::vector{checkpoint(inner, t, 2.0), cos(t)}; }, x);
  };
  EXPECT_TRUE(gradcheck(function, {random_leaf({2}), random_leaf({1})}));
  EXPECT_TRUE(gradgradcheck(function, {random_leaf({2}), random_leaf({1})}));
}

TEST_P(Checkpoints, MayCallBackwardInside) {
  const T x = leaf({2});
  const auto slope = [](const T& t) {
    return (t * t * t).backward({.create_graph = true, .inputs = {t}})[t];
  };
  EXPECT_TRUE(holds(checkpoint(slope, x).backward()[x], {12}));
}

TEST_P(Checkpoints, DoNotDependOnVariablesThatChangeOrEnd) {
  const T x = leaf({2});
  const std::vector<nn::Linear<>> layers(2, nn::Linear<>(1, 1));
  const auto gradients = [&](bool recomputes) {
    T h = x;
    std::size_t next = 0;
    for (int i = 1; i <= 2; ++i) {
      const T factor = full({1}, i + 1.0);
      const auto block = [&](const std::vector<nn::Linear<>>& all, const T& t) {
        return sin(all[next++](t) * factor * i);
      };
      h = recomputes ? checkpoint(block, layers, h) : block(layers, h);
    }
    return h.backward();
  };
  const Gradients want = gradients(false);
  const Gradients got = gradients(true);
  EXPECT_TRUE(agrees(got[x], want[x], 1e-6) && agrees(got[layers[0].weight], want[layers[0].weight], 1e-6));
}

TEST_P(Checkpoints, LeaveNothingOpenAfterAnError) {
  const T x = leaf({2});
  EXPECT_ERROR("inner sizes", checkpoint([](const T& t) { return matmul(t, ones({2})); }, x));
  EXPECT_TRUE(holds((x * x).backward()[x], {4}));
}

TEST_P(Checkpoints, WorkInsideCapture) {
  const Noisy module;
  auto step = capture([&](const T& x) {
    const T y = checkpoint(module, x);
    return amax(abs(sum(y).backward()[module.gain] - y.detach()));
  });
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(holds_about(step(ones({64})), {0}));
  EXPECT_TRUE(holds(module.calls.value(), {4}));
}

template <class B>
Tensor<B> spelled_out_gelu(const Tensor<B>& x) {
  return 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)));
}

KILN_DEVICE_SUITE(Balanced);

TEST(BalancedMemory, ADeepUnfusedMlpGetsTheSameGradientsWithLessAtThePeak) {
  const DeviceGuard unfused(Device("cpu-nofusion"));
  const std::vector<nn::Linear<>> layers(12, nn::Linear<>(64, 64));
  const T x = randn({512, 64});
  const auto gradients_and_peak = [&](auto strategy) {
    const CheckpointingGuard guard(strategy);
    Gradients gradients;
    const std::int64_t peak = peak_bytes_of([&] {
      T y = x;
      for (const nn::Linear<>& layer : layers) y = spelled_out_gelu(layer(y));
      gradients = sum(square(y)).backward();
    });
    return std::pair(gradients, peak);
  };
  const auto [kept, most] = gradients_and_peak(checkpointing::KeepAll{});
  const auto [recomputed, least] = gradients_and_peak(checkpointing::Balanced{});
  for (const nn::Linear<>& layer : layers) {
    for (const Cell<>& parameter : nn::parameters(layer))
      EXPECT_TRUE(holds(recomputed[parameter], kept[parameter].to_vector<double>()));
  }
  RecordProperty("keep_all_bytes", std::to_string(most));
  RecordProperty("balanced_bytes", std::to_string(least));
  EXPECT_LE(10 * least, 7 * most);
}

TEST(BalancedMemory, TheDecoratorsParameterChoosesAndAGuardOverridesIt) {
  using B = Autodiff<Cpu, checkpointing::Balanced>;
  const Tensor<B> x = ones<B>({1024}).require_grad();
  const auto tensors_held = [&] {
    const std::int64_t before = stats(Cpu::Device{}).bytes_in_use;
    const Tensor<B> y = sin(sin(sin(x)));
    return (stats(Cpu::Device{}).bytes_in_use - before) / 4096;
  };
  EXPECT_EQ(tensors_held(), 1);
  {
    const CheckpointingGuard guard(checkpointing::KeepAll{});
    EXPECT_EQ(tensors_held(), 3);
  }
  EXPECT_EQ(tensors_held(), 1);
}

TEST_P(Balanced, DoesNotHoldTheTermsOfALongSum) {
  const CheckpointingGuard guard(checkpointing::Balanced{});
  const T x = random_leaf({32, 32}, DType::f32);
  const std::int64_t before = settled_stats().bytes_in_use;
  T total = matmul(x, x);
  for (int i = 0; i < 12; ++i) total += matmul(x, x);
  EXPECT_LE(settled_stats().bytes_in_use - before, 3 * 4096);
}

TEST_P(Balanced, HasFirstAndSecondDerivativesAlsoInsideACheckpoint) {
  const CheckpointingGuard guard(checkpointing::Balanced{});
  const auto layer = [](const T& x, const T& w) {
    return spelled_out_gelu(matmul(exp(x), w).transpose(0, 1));
  };
  const auto twice = [&](const T& x, const T& w) { return checkpoint(layer, layer(x, w), w); };
  EXPECT_TRUE(
      gradcheck(twice, {random_leaf({2, 2}), random_leaf({2, 2}, DType::f64, 1)}, {.fast_mode = true}));
  EXPECT_TRUE(
      gradgradcheck(twice, {random_leaf({2, 2}), random_leaf({2, 2}, DType::f64, 1)}, {.fast_mode = true}));
}

}  // namespace
}  // namespace kiln::test
