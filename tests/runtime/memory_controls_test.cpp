#include <unistd.h>

#include <fstream>

#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"
#include "support/fresh_process.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(MemoryControls);

constexpr std::int64_t mebibyte = 1 << 20;

/// Lets the default device take `extra` bytes more than it needs now.
class Limit {
 public:
  explicit Limit(std::int64_t extra) {
    release_unused_memory(default_device());
    set_memory_limit(default_device(), stats(default_device()).bytes_reserved + extra);
  }
  Limit(const Limit&) = delete;
  Limit& operator=(const Limit&) = delete;
  ~Limit() { set_memory_limit(default_device(), std::nullopt); }
};

TEST(HostMemory, ASmallTensorTakesLittleOfALimit) {
  in_fresh_process([] {
    const DeviceGuard guard(Device("cpu"));
    const Tensor<> small = tensor({1.F});
    set_memory_limit(default_device(), 20 * mebibyte);
    EXPECT_TRUE(holds(amax(cumsum(small.expand({mebibyte}), 0)), {mebibyte}));
  });
}

TEST_P(MemoryControls, UnusedMemoryGoesBack) {
  release_unused_memory(device());
  const Stats before = settled_stats();
  Tensor<> x = zeros({10 * mebibyte});
  const Stats held = settled_stats();
  EXPECT_EQ(held.bytes_in_use - before.bytes_in_use, 40 * mebibyte);
  EXPECT_GE(held.peak_bytes_in_use, held.bytes_in_use);
  x = {};
  EXPECT_EQ(settled_stats().bytes_reserved, held.bytes_reserved);
  release_unused_memory(device());
  EXPECT_EQ(stats(device()).bytes_reserved, before.bytes_reserved);
}

std::int64_t resident_bytes() {
  std::int64_t all = 0;
  std::int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> all >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

TEST(HostMemory, ThePagesAroundATensorGoBack) {
  const Device cpu("cpu");
  const auto filled = [&](std::int64_t bytes) {
    Tensor<> x = ones({bytes / 4}, {.device = cpu}) + 1;
    sync(cpu);
    return x;
  };
  release_unused_memory(cpu);
  static_cast<void>(filled(256 * mebibyte));
  // No other free block is this large, so the tensor takes a part of that segment.
  const Tensor<> kept = filled(128 * mebibyte);
  const std::int64_t before = resident_bytes();
  release_unused_memory(cpu);
  EXPECT_GT(before - resident_bytes(), 100 * mebibyte);
  EXPECT_TRUE(all(kept == 2).item<bool>());
}

TEST(HostMemory, TuningDoesNotWidenAWholeWeight) {
  const Device cpu("cpu");
  const Tensor<> weight = randn({8200, 1000}, {.device = cpu}).to(DType::bf16);
  const Tensor<> x = randn({1, 1000}, {.device = cpu}).to(DType::bf16);
  sync(cpu);
  release_unused_memory(cpu);
  const std::int64_t before = stats(cpu).bytes_reserved;
  const Tensor<> y = matmul(x, weight.transpose(0, 1));
  sync(cpu);
  EXPECT_LT(stats(cpu).bytes_reserved - before, 8 * mebibyte);
}

TEST_P(MemoryControls, PersistentMemoryIsExactAndFollowsTheOrderOfTheCalls) {
  release_unused_memory(device());
  const Stats before = settled_stats();
  const Tensor<> earlier = ones({100});
  Tensor<> parameter;
  {
    const PersistentMemory persistent;
    parameter = ones({3 * 64}) * 2;
  }
  const Tensor<> later = parameter + 1;
  EXPECT_EQ(settled_stats().persistent_bytes_in_use - before.persistent_bytes_in_use, 3 * 256);
  EXPECT_TRUE(holds(sum(later) + sum(earlier), {3 * 192 + 100}));

  release_unused_memory(device());
  const std::int64_t reserved = stats(device()).bytes_reserved;
  const PersistentMemory persistent;
  const Tensor<> second = zeros({5 * 64});
  EXPECT_EQ(settled_stats().bytes_reserved - reserved, 5 * 256);
}

TEST_P(MemoryControls, ALimitRefusesWithTheSizesAndCanBeLifted) {
  const auto allocate = [] {
    const Tensor<> x = zeros({16 * mebibyte});
    sync(default_device());
  };
  {
    const Limit limit(4 * mebibyte);
    EXPECT_THROW(allocate(), OutOfMemory);
    EXPECT_ERROR("cannot allocate 64.0 MiB", allocate());
    EXPECT_ERROR("of the limit of", allocate());
    EXPECT_TRUE(holds(sum(ones({1000})), {1000}));
  }
  EXPECT_NO_THROW(allocate());
}

TEST_P(MemoryControls, AStepThatRunsOutOfMemoryLeavesTheModelToTrainOn) {
  const nn::Linear<> model(1, 256);
  optim::Sgd optimizer(nn::parameters(model), {.lr = 0.5});
  const auto plain = [&](const Tensor<>& x) {
    Tensor<> loss = mean(square(model(x)));
    optimizer.step(loss.backward());
    return loss;
  };
  auto captured = capture(plain);
  const Array before = Array::of(model.weight.value());
  const Tensor<> large = ones({1 << 16, 1});

  const Limit limit(8 * mebibyte);
  EXPECT_THROW(plain(large).item<float>(), OutOfMemory);
  EXPECT_THROW(captured(large).item<float>(), OutOfMemory);
  EXPECT_THROW(captured(large).item<float>(), OutOfMemory);
  EXPECT_TRUE(holds(model.weight.value(), before.values));
  const auto first = captured(ones({4, 1})).item<float>();
  EXPECT_LT(captured(ones({4, 1})).item<float>(), first);
}

TEST_P(MemoryControls, MemoryIsFlatOverTenThousandSteps) {
  const nn::Linear<> model(2, 1);
  optim::Sgd optimizer(nn::parameters(model), {.lr = 0.1, .momentum = 0.5});
  const auto plain = [&](const Tensor<>& x) {
    Tensor<> loss = mse_loss(model(x), sum(x, 1, true));
    optimizer.step(loss.backward());
    return loss;
  };
  auto captured = capture(plain);
  Tensor<> loss;
  const auto train = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      optimizer.set_lr(0.1 + 1e-6 * step);
      const Tensor<> x = randn({8, 2}) * (1 + 1e-5 * step);
      loss = step % 2 == 0 ? plain(x) : captured(x);
    }
  };
  train(10);
  const Stats early = settled_stats();
  // Interpreters are too slow for the full count.
  const bool is_interpreted = GetParam().starts_with("general") || GetParam() == "toy";
  EXPECT_EQ(cost_of([&] { train(is_interpreted ? 200 : 10'000); }).compilations, 0);
  EXPECT_EQ(stats(device()).bytes_in_use, early.bytes_in_use);
  EXPECT_EQ(stats(device()).bytes_reserved, early.bytes_reserved);
  EXPECT_LT(loss.item<float>(), 1e-6);
}

TEST_P(MemoryControls, AnUpdateThatRunsOutOfMemoryLosesNothing) {
  const Cell<> parameter(ones({4 * mebibyte}).require_grad());
  optim::AdamW optimizer(std::vector{parameter}, {.lr = 0.25, .weight_decay = 0});
  const auto plain = [&] { optimizer.step(sum(parameter.value()).backward()); };
  auto captured = capture(plain);
  captured();
  const Tensor<> snapshot = parameter.value();
  {
    const Limit limit(0);
    // Whatever room earlier tests have left in the pool must not serve.
    set_memory_limit(device(), settled_stats().bytes_in_use + mebibyte);
    EXPECT_THROW(plain(), OutOfMemory);
    EXPECT_THROW(captured(), OutOfMemory);
  }
  EXPECT_TRUE(holds_about(amax(parameter.value()), {0.75}));
  plain();
  EXPECT_LT(amax(parameter.value()).item<float>(), 0.6);
}

}  // namespace
}  // namespace kiln::test
