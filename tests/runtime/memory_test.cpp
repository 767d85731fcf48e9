#include "cpu/driver.hpp"
#include "runtime/memory/pool.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

namespace runtime = detail::runtime;

using T = Tensor<>;
using BufferRef = Ref<runtime::Allocation>;

constexpr std::int64_t mebibyte = 1 << 20;

class MemoryPool : public testing::Test {
 protected:
  std::unique_ptr<Driver> driver = detail::cpu::make_driver();
  DeviceTraits traits{.name = "tiny", .memory_bytes = 64 * mebibyte};
  runtime::MemoryPool pool{*driver, traits};
};

TEST_F(MemoryPool, ReusesWhatWasFreed) {
  for (const std::size_t bytes : {0, 1, 1000, 100'000, 5'000'000}) {
    const std::byte* const first = pool.allocate(bytes)->address();
    const std::int64_t reserved = pool.stats().bytes_reserved;
    EXPECT_EQ(pool.allocate(bytes)->address(), first);
    EXPECT_EQ(pool.stats().bytes_reserved, reserved);
  }
  EXPECT_EQ(pool.stats().allocations, 10);
  EXPECT_EQ(pool.stats().bytes_in_use, 0);
  EXPECT_EQ(pool.stats().peak_bytes_in_use, 5'000'000);
}

TEST_F(MemoryPool, MergesFreeNeighbours) {
  std::vector<BufferRef> buffers(8);
  for (BufferRef& buffer : buffers) buffer = pool.allocate(4 * mebibyte);
  const std::int64_t reserved = pool.stats().bytes_reserved;
  const std::byte* const start = buffers[2]->address();
  for (const int i : {2, 4, 3}) buffers[i] = {};
  EXPECT_EQ(pool.allocate(12 * mebibyte)->address(), start);
  EXPECT_EQ(pool.stats().bytes_reserved, reserved);
}

TEST_F(MemoryPool, ReturnsIdleMemoryBeforeItRefuses) {
  BufferRef held = pool.allocate(40 * mebibyte);
  EXPECT_ERROR("tiny: out of memory: cannot allocate 50.0 MiB; tensors hold 40.0 MiB",
               pool.allocate(50 * mebibyte));
  held = {};
  pool.allocate(100);
  EXPECT_TRUE(pool.allocate(64 * mebibyte));
  EXPECT_THROW(pool.allocate(64 * mebibyte + 1), OutOfMemory);
}

TEST_F(MemoryPool, LiveBuffersAreAlignedAndNeverOverlap) {
  Rng rng(1);
  std::vector<std::pair<BufferRef, std::int64_t>> live(24);
  for (int step = 0; step < 2000; ++step) {
    auto& [buffer, bytes] = live[rng.axis(24)];
    buffer = {};
    bytes = rng.integer(1, std::int64_t{1} << rng.integer(1, 21));
    buffer = pool.allocate(bytes);
    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(buffer->address()) % 256, 0U);
    std::int64_t in_use = 0;
    for (const auto& [other, other_bytes] : live) {
      in_use += other_bytes;
      ASSERT_TRUE(!other || other == buffer || other->address() + other_bytes <= buffer->address() ||
                  buffer->address() + bytes <= other->address());
    }
    ASSERT_EQ(pool.stats().bytes_in_use, in_use);
  }
}

TEST_F(MemoryPool, ExclusiveBuffersShareNoAllocation) {
  traits.exclusive_buffers = true;
  std::vector<BufferRef> buffers;
  for (const std::size_t bytes : {1, 1, 100'000, 5'000'000}) buffers.push_back(pool.allocate(bytes));
  EXPECT_EQ(pool.stats().device_allocations, 4);
  EXPECT_EQ(pool.stats().bytes_reserved, 256 + 256 + 100'096 + 5'000'192);

  const std::byte* const largest = buffers.back()->address();
  buffers.pop_back();
  EXPECT_NE(pool.allocate(2'000'000)->address(), largest);
  EXPECT_EQ(pool.allocate(4'900'000)->address(), largest);
  EXPECT_EQ(pool.stats().device_allocations, 5);
}

TEST_F(MemoryPool, SmallBuffersShareAnAllocation) {
  const std::vector buffers = {pool.allocate(1), pool.allocate(1), pool.allocate(100'000)};
  EXPECT_EQ(pool.stats().device_allocations, 1);
}

KILN_DEVICE_SUITE(Memory);

TEST_P(Memory, IsFreedWithTheLastView) {
  const std::int64_t before = settled_stats().bytes_in_use;
  T x = ones({1000});
  T view = x.slice(0, 0, 1);
  EXPECT_EQ(settled_stats().bytes_in_use - before, 4000);
  x = {};
  EXPECT_EQ(settled_stats().bytes_in_use - before, 4000);
  view = {};
  EXPECT_EQ(settled_stats().bytes_in_use, before);
}

TEST_P(Memory, AnOpWritesOverAnInputThatIsMovedIn) {
  T x = tensor({1.0, 2.0, 3.0});
  const T part = tensor({9.0});
  const std::int64_t before = settled_stats().allocations;
  x = slice_scatter(-(std::move(x) * 2), part, 0, 0, 1);
  EXPECT_EQ(settled_stats().allocations, before);
  EXPECT_TRUE(holds(x, {9, -4, -6}));
}

TEST_P(Memory, TooLargeAResultIsAnErrorAndTheDeviceWorksOn) {
  const std::int64_t before = settled_stats().bytes_in_use;
  const auto read_one_of = [](const T& x) { return x.slice(0, 0, 1).item<float>(); };
  const auto exhaust = [&] {
    const T huge = exp(tensor({1.0}).expand({std::int64_t{1} << 45}));
    return read_one_of(huge);
  };
  EXPECT_THROW(exhaust(), OutOfMemory);
  EXPECT_ERROR(
      device().name().substr(0, device().name().find('-')) + ": out of memory: cannot allocate 128.0 TiB",
      exhaust());
  EXPECT_EQ(settled_stats().bytes_in_use, before);
  EXPECT_EQ(read_one_of(ones({1000})), 1);
}

TEST_P(Memory, TooLargeAReadIsAnError) {
  EXPECT_THROW(tensor({1.0}).expand({std::int64_t{1} << 60}).to_vector<double>(), OutOfMemory);
}

}  // namespace
}  // namespace kiln::test
