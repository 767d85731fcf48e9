#include "vulkan/api/hazards.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "fixtures.hpp"
#include "support/array.hpp"
#include "support/checks.hpp"

namespace kiln::test {
namespace {

using detail::vulkan::Access;

bool conflict(const Access& a, const Access& b) {
  const bool overlap = std::max(a.address, b.address) < std::min(a.address + a.bytes, b.address + b.bytes);
  return overlap && (a.writes || b.writes);
}

TEST(Hazards, AskForABarrierExactlyWhenAccessesConflict) {
  Rng rng(1);
  detail::vulkan::Hazards hazards;
  std::vector<Access> since_barrier;
  int barriers = 0;
  for (int command = 0; command < 20000; ++command) {
    std::vector<Access> accesses(rng.integer(1, 3));
    bool is_needed = false;
    for (Access& access : accesses) {
      access = {static_cast<std::uint64_t>(rng.integer(0, 400)), static_cast<std::size_t>(rng.integer(0, 8)),
                rng.integer(0, 4) == 0};
      for (const Access& earlier : since_barrier) is_needed |= conflict(access, earlier);
    }
    ASSERT_EQ(hazards.add(accesses), is_needed) << "command " << command;
    if (is_needed) since_barrier.clear();
    since_barrier.insert(since_barrier.end(), accesses.begin(), accesses.end());
    barriers += is_needed ? 1 : 0;
  }
  EXPECT_GT(barriers, 1000);
  EXPECT_LT(barriers, 10000);
}

using BarriersOnVulkan = NeedsVulkan;

TEST_F(BarriersOnVulkan, ComeOnlyBetweenKernelsThatConflict) {
  const DeviceGuard guard(Device("vulkan-nofusion"));
  const Tensor<> x = ones({1000});
  const auto barriers_of = [](const auto& work) {
    sync(default_device());
    const std::int64_t before = stats(default_device()).barriers;
    work();
    return stats(default_device()).barriers - before;
  };

  std::vector<Tensor<>> held;
  EXPECT_EQ(barriers_of([&] { held = {x + 1, x * 2, exp(x), sum(x), matmul(x, x)}; }), 1)
      << "the product's two halves depend on each other, and nothing else does";
  EXPECT_EQ(barriers_of([&] { held.push_back(exp(x + 1) * 2); }), 2);
}

// Each step reads all that the one before wrote, in another order, and writes over what that one read.
TEST_F(BarriersOnVulkan, OrderReadsAndWritesOfReusedMemory) {
  const DeviceGuard guard(Device("vulkan-nofusion"));
  constexpr int side = 512;
  constexpr int steps = 41;
  const Tensor<> start = arange(side * side, {.dtype = DType::i32}).reshape({side, side});
  Tensor<> x = start;
  for (int step = 0; step < steps; ++step) x = (x.transpose(0, 1).reshape({-1}) + 1).reshape({side, side});
  EXPECT_TRUE(all(x == start.transpose(0, 1) + steps).item<bool>());
}

}  // namespace
}  // namespace kiln::test
