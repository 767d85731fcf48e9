#include <pthread.h>

#include <barrier>
#include <functional>
#include <thread>

#include "autodiff/helpers.hpp"
#include "support/cost.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;

/// Runs `work` on the CPU, on a thread with a stack of 1 MiB.
void run_on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, std::size_t{1} << 20), 0);
  const auto call = [](void* function) -> void* {
    const DeviceGuard on_cpu(Device("cpu"));
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, call, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

constexpr double links = 500'000;

/// A million ops, half of which save a tensor. The result is `(links + 1) * x * x` for a positive x.
T chain(const T& x) {
  const T term = x * x;
  T y = term;
  for (int i = 0; i < links; ++i) y = relu(std::move(y)) + term;
  return y;
}

TEST(DeepGraphs, AMillionOpsAreDifferentiatedAndDropped) {
  run_on_small_stack([] {
    const T x = leaf({1});
    EXPECT_TRUE(holds(chain(x).backward()[x], {2 * (links + 1)}));
    EXPECT_TRUE(holds(chain(x), {links + 1}));
  });
}

TEST(DeepGraphs, AMillionOpsHaveASecondDerivativeUnderBalanced) {
  run_on_small_stack([] {
    const DeviceGuard unfused(Device("cpu-nofusion"));
    const CheckpointingGuard guard(checkpointing::Balanced{});
    const T x = leaf({1});
    const T slope = chain(x).backward({.create_graph = true, .inputs = {x}})[x];
    EXPECT_TRUE(holds(slope.backward()[x], {2 * (links + 1)}));
  });
}

TEST(DeepGraphs, BalancedRecomputesEachOpAtMostOnce) {
  const DeviceGuard unfused(Device("cpu-nofusion"));
  const auto launches_of_backward = [](auto strategy) {
    const CheckpointingGuard guard(strategy);
    T y = leaf({1});
    for (int i = 0; i < 1000; ++i) y = y * y;
    return cost_of([&] { return y.backward(); }).launches;
  };
  EXPECT_LE(launches_of_backward(checkpointing::Balanced{}),
            launches_of_backward(checkpointing::KeepAll{}) + 1000);
}

TEST(DeepGraphs, OfCustomRulesAndCheckpointsThatCaptureTheirInputs) {
  run_on_small_stack([] {
    const T x = leaf({1});
    for (const bool differentiates : {true, false}) {
      T y = x;
      for (int i = 0; i < 20'000; ++i) {
        y = custom_gradient(y, {y}, [y](const T& g) { return std::vector{g * y}; });
        y = checkpoint([y](const T& t) { return relu(t) * y.detach(); }, y);
      }
      EXPECT_TRUE(holds(differentiates ? y.backward()[x] : y, {1}));
    }
  });
}

TEST(Monitoring, ATrackedWeightLeavesMemoryFlat) {
  const DeviceGuard on_cpu(Device("cpu"));
  const T w = leaf({1, -3, 2});
  const auto read = [&] { return amax(abs(w)).item<double>(); };
  read();
  const Stats before = stats(default_device());
  for (int i = 0; i < 100'000; ++i) ASSERT_EQ(read(), 3);
  EXPECT_EQ(stats(default_device()).bytes_in_use, before.bytes_in_use);
  EXPECT_EQ(stats(default_device()).bytes_reserved, before.bytes_reserved);
  EXPECT_TRUE(detail::autodiff::variable_of(detail::erase(w)).edge.node.unique())
      << "no node is left on the host";
}

KILN_DEVICE_SUITE(EightThreads);

/// Calls `work(factor)` 20 times on each of eight threads, which start together.
void on_eight_threads(const std::function<void(double)>& work) {
  const Device device = default_device();
  std::barrier start(8);
  std::vector<std::jthread> threads;
  for (int factor = 1; factor <= 8; ++factor) {
    threads.emplace_back([&, factor] {
      const DeviceGuard guard(device);
      std::optional<CheckpointingGuard> balanced;
      if (factor % 2 == 0) balanced.emplace(checkpointing::Balanced{});
      start.arrive_and_wait();
      for (int i = 0; i < 20; ++i) work(factor);
    });
  }
}

TEST_P(EightThreads, RunBackwardOnTheirOwnGraphs) {
  on_eight_threads([](double factor) {
    const T x = leaf({factor});
    EXPECT_TRUE(holds((x * x * x).backward()[x], {3 * factor * factor}));
  });
}

TEST_P(EightThreads, ShareALeaf) {
  const nn::Parameter<> w(tensor({3.0}));
  on_eight_threads([&](double factor) {
    const T slope = square(w.value() * factor).backward({.create_graph = true})[w];
    EXPECT_TRUE(holds(slope.backward()[w], {2 * factor * factor}));
  });
}

TEST_P(EightThreads, ShareARetainedGraph) {
  const CheckpointingGuard guard(checkpointing::Balanced{});
  const T x = leaf({1, 2});
  const T doubled = custom_gradient(x * 2, {x}, [](const T& g) { return std::vector{g * 2}; });
  const T shared = checkpoint([](const T& t) { return square(t + 1); }, doubled) + square(x + 1);
  on_eight_threads([&](double factor) {
    EXPECT_TRUE(holds(sum(shared * factor).backward({.retain_graph = true})[x], {16 * factor, 26 * factor}));
  });
}

}  // namespace
}  // namespace kiln::test
