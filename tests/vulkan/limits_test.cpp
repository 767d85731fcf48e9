#include <cstdint>
#include <vector>

#include "fixtures.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/tuning.hpp"

namespace kiln::test {
namespace {

using detail::vulkan::Capabilities;

KILN_SUITE_ON(Limits, (std::vector<std::string>{"vulkan", "vulkan-limited"}));

TEST_P(Limits, MoreThan65535Workgroups) {
  // An odd count takes a thread for each element.
  constexpr std::int64_t count = 65'600 * 256 + 1;
  const Tensor<> x = arange(count, {.dtype = DType::i32});
  EXPECT_EQ(x.select(0, -1).item<std::int64_t>(), count - 1);
  EXPECT_EQ(sum(x).item<std::int64_t>(), count * (count - 1) / 2);
}

TEST_P(Limits, ATensorAboveTheStorageRange) {
  constexpr std::int64_t count = (130 << 20) / 4;
  const Tensor<> x = arange(count, {.dtype = DType::i32});
  EXPECT_TRUE(holds(index_select(x, 0, tensor({std::int64_t{5}, count - 1})), {5, count - 1}));
  EXPECT_EQ(sum(x + 1).item<std::int64_t>(), count * (count + 1) / 2);
}

TEST_P(Limits, ViewsAtUnalignedOffsets) {
  for (const DType dtype : {DType::u8, DType::i16, DType::f16, DType::f32, DType::f64}) {
    const Tensor<> x = arange(24, {.dtype = dtype});
    for (const int start : {1, 2, 3}) {
      std::vector<double> want(24);
      for (int i = 0; i < 24; ++i) want[i] = i >= start + 4 && i < start + 20 ? 2 * (i - 4) : i;
      const Tensor<> doubled = x.slice(0, start, start + 16) * 2;
      EXPECT_TRUE(holds(slice_scatter(x, doubled, 0, start + 4, start + 20), want)) << dtype << start;
      EXPECT_TRUE(holds(x.slice(0, start, start + 2), {1.0 * start, start + 1.0})) << dtype << start;
    }
  }
}

TEST_P(Limits, AProductOfOneRowAndFiveMillionColumns) {
  constexpr std::int64_t count = 5'000'000;
  const Tensor<> columns = arange(count, {.dtype = DType::f32});
  const Tensor<> product = matmul(tensor({{3.F, -1.F}}), stack({columns, columns + 1}, 0));
  ASSERT_EQ(product.shape(), (Shape{1, count}));
  EXPECT_TRUE(all(product == 2 * columns - 1).item<bool>());
}

TEST_P(Limits, AProductOfOneLongSum) {
  const Tensor<> x = ones({3'000'000});
  EXPECT_TRUE(holds(matmul(x, x), {3'000'000}));
}

using LimitsOnVulkan = NeedsVulkan;

TEST_F(LimitsOnVulkan, WideTypesAreRefusedByNameAndTheRestRuns) {
  const DeviceGuard guard(new_vulkan_device([](Capabilities& device) {
    device.features.int64 = device.features.float64 = device.features.storage8 = false;
  }));
  EXPECT_ERROR("needs f64, and the device lacks the feature shaderFloat64",
               tensor({1.0}, {.dtype = DType::f64}) + 1);
  EXPECT_ERROR("needs i64, and the device lacks the feature shaderInt64", tensor({1}) + 1);

  const Tensor<> x = tensor({{1.F, 2.F}, {3.F, 4.F}}).require_grad();
  EXPECT_TRUE(holds(sum(where(x > 1, matmul(x, x), 0)).backward()[x], {5, 8, 7, 13}));
  EXPECT_TRUE(holds(tensor({1, 2}), {1, 2})) << "they can still be stored";
}

TEST_F(LimitsOnVulkan, TooLittleWorkgroupMemoryIsRefusedByName) {
  const DeviceGuard guard(new_vulkan_device([](Capabilities& device) { device.most_shared_bytes = 64; }));
  EXPECT_ERROR("needs 1024 bytes of workgroup memory, and the device has 64", sum(ones({4096})));
  EXPECT_TRUE(holds(matmul(ones({2, 4}), ones({4, 1})), {4, 4}));
  EXPECT_EQ(latest_choice(TunedOp::matmul).winner, "general");
  const Forced tiles(TunedOp::matmul, "tiles");
  EXPECT_ERROR("bytes of workgroup memory, and the device has 64", matmul(ones({4, 4}), ones({4, 4})));
}

TEST_F(LimitsOnVulkan, AnAllocationPastTheDriversLimitsIsOutOfMemory) {
  const auto limit = [](Capabilities& device) {
    device.most_allocation_bytes = 16 << 20;
    device.most_allocations = 12;
  };
  const DeviceGuard guard(new_vulkan_device(limit, {.memory = Vulkan::Memory::exclusive}));
  EXPECT_TRUE(holds(ones({1}), {1}));
  EXPECT_ERROR("allocates at most", ones({5 << 20}));

  std::vector<Tensor<>> held;
  const auto hoard = [&] {
    while (held.size() < 13) held.push_back(ones({1}));
  };
  EXPECT_THROW(hoard(), OutOfMemory);
  held.clear();
  EXPECT_TRUE(holds(ones({2}) + 1, {2, 2}));
}

TEST_F(LimitsOnVulkan, ALoopThatTheDriverCutsShortIsAnError) {
  // One thread walks the whole of an integer product's sum.
  constexpr std::int64_t count = 100'000;
  const Tensor<> x = ones({count}, {.dtype = DType::i32});
  if (detail::vulkan::find_gpus().front().capabilities.cuts_long_loops) {
    EXPECT_ERROR("ends a thread's loops after 65,535 iterations", matmul(x, x).item<int>());
  } else {
    EXPECT_TRUE(holds(matmul(x, x), {count}));
  }
  EXPECT_TRUE(holds(matmul(x.slice(0, 0, 60'000), x.slice(0, 0, 60'000)), {60'000}));
}

}  // namespace
}  // namespace kiln::test
