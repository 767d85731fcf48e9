// Caches stay within their bytes, and what they evict lives on for whoever uses it.
#include <algorithm>

#include "core/bounded_cache.hpp"
#include "core/interner.hpp"
#include "fusion/plan_cache.hpp"
#include "kernel/access.hpp"
#include "kiln/cpu.hpp"
#include "kiln/ir.hpp"
#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"
#include "support/engines.hpp"
#include "support/tuning.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;
using detail::CacheEntry;

constexpr std::size_t mebibyte = std::size_t{1} << 20;

template <class Cache>
std::shared_ptr<int> use(Cache& cache, int key, std::size_t bytes = mebibyte) {
  // Few hashes make entries collide.
  return cache.find_or_make(key, key % 2, [&] { return CacheEntry<int>{std::make_shared<int>(key), bytes}; });
}

TEST(BoundedCache, EvictsWhatWasUsedLongestAgo) {
  detail::BoundedCache<int, int> cache(8 * mebibyte);
  const std::weak_ptr<int> favourite = use(cache, 0);
  const std::weak_ptr<int> forgotten = use(cache, 1);
  const std::shared_ptr<int> held = use(cache, 2);
  for (int key = 3; key < 100; ++key) {
    EXPECT_EQ(*use(cache, key), key);
    EXPECT_EQ(use(cache, 0), favourite.lock());
    EXPECT_LE(cache.bytes(), 8 * mebibyte);
  }
  EXPECT_TRUE(forgotten.expired());
  EXPECT_EQ(cache.find(2, 0), nullptr);
  EXPECT_EQ(*held, 2);
}

TEST(BoundedCache, KeepsItsLatestEntryHoweverLarge) {
  detail::BoundedCache<int, int> cache(mebibyte);
  use(cache, 1, 16);
  const std::shared_ptr<int> large = use(cache, 2, 4 * mebibyte);
  EXPECT_EQ(cache.values(), std::vector{large});
}

TEST(DeviceCache, EvictsNothingDuringARecordingAndPinsWhatThatUses) {
  detail::runtime::DeviceCache<int, int> cache(2 * mebibyte);
  const std::weak_ptr<int> older = use(cache, 0);
  {
    detail::runtime::Pins pins;
    {
      const detail::runtime::Pins::Scope recording(pins);
      for (int key = 0; key < 4; ++key) use(cache, key);
      EXPECT_GT(cache.bytes(), 4 * mebibyte);
    }
    use(cache, 4);
    EXPECT_LE(cache.bytes(), 2 * mebibyte);
    EXPECT_FALSE(older.expired());
  }
  EXPECT_TRUE(older.expired());
}

TEST(Interner, SharesEqualValuesAndKeepsNoneAlive) {
  detail::Interner<int> interner;
  const auto intern = [&](int value) {
    return interner.intern(
        0, [&](int other) { return other == value; }, [&] { return std::make_unique<int>(value); });
  };
  std::shared_ptr<const int> one = intern(1);
  EXPECT_EQ(intern(1), one);
  EXPECT_EQ(*intern(2), 2);
  const std::weak_ptr<const int> watched = std::exchange(one, nullptr);
  EXPECT_TRUE(watched.expired());
  EXPECT_EQ(*intern(1), 1);
}

ir::Program scaling_by(double factor) {
  return ir::kernel("scale",
                    [&](ir::Builder& k) { k.output("y")[k.thread()] = k.input("x")[k.thread()] * factor; });
}

T scaled(const T& x, double factor) {
  return launch(scaling_by(factor), {x}, {.threads = x.numel(), .outputs = {x.shape()}})[0];
}

detail::runtime::Engine& default_engine() { return engine_of<Dispatch>(default_device()); }

KILN_SUITE_ON(Caches, fused_device_names());
KILN_SUITE_ON(CachesOnHost, std::vector<std::string>{"cpu"});

TEST_P(CachesOnHost, AKernelThatIsRebuiltWithNewConstantsIsLetGo) {
  const T x = ones({1}).require_grad();
  const auto watch = [](const ir::Program& program) {
    return detail::kernel::Access::checked(program).weak_from_this();
  };
  EXPECT_TRUE(holds(scaled(x, -1).backward(ones({1}))[x], {-1}));
  const auto first = watch(scaling_by(-1));
  EXPECT_FALSE(first.expired()) << "a program that is written again must find its compiled code";
  const std::size_t before = default_engine().launcher().cached_bytes();
  for (int factor = 0; factor < 4000; ++factor)
    ASSERT_TRUE(holds(scaled(x, factor).backward(ones({1}))[x], {static_cast<double>(factor)}));
  EXPECT_TRUE(first.expired());
  EXPECT_LE(default_engine().launcher().cached_bytes(), before + 32 * mebibyte);
}

TEST_P(CachesOnHost, PlansForEverNewSizesStayWithinTheirBytes) {
  // Deterministic mode makes a plan for each size.
  const Deterministic mode;
  detail::fusion::PlanCache& plans = detail::fusion::PlanCache::of(fusion::registry<Cpu>());
  const auto chain = [](std::int64_t size) {
    T x = zeros({size});
    for (int i = 0; i < 500; ++i) x = std::move(x) + 1;
    return amax(x).item<int>();
  };
  std::size_t planned = 0;
  for (std::int64_t size = 2; planned < 100 * mebibyte; ++size) {
    const std::size_t before = plans.bytes();
    ASSERT_EQ(chain(size), 500);
    planned += plans.bytes() - std::min(before, plans.bytes());
    ASSERT_LE(plans.bytes(), 80 * mebibyte);
    ASSERT_LT(size, 1000) << "the plans seem to weigh nothing";
  }
}

TEST_P(Caches, QueuedWorkAndGraphsOutliveAnEviction) {
  const T weight = ones({4, 1, 3});
  auto step = capture([&](const T& x) { return sum(conv1d(scaled(x, 3) + 1, weight)); });
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(holds(step(ones({1, 1, 4})), {4 * 3 * 2 * 4}));
  const T in_flight = scaled(ones({64, 64}), 5);
  const Blob started = to_blob(in_flight);
  default_engine().launcher().clear_caches();
  default_engine().tuner().clear_cache();
  // These may take the memory of what was evicted.
  EXPECT_TRUE(holds(sum(scaled(in_flight, 2) - 9), {4096}));
  T result;
  const T x = full({1, 1, 4}, 2.0);
  const Cost replay = cost_of([&] { result = step(x); });
  EXPECT_EQ(replay.graphs, default_engine().traits().records_graphs ? 1 : 0);
  EXPECT_TRUE(holds(result, {7 * 3 * 2 * 4}));
}

TEST_P(Caches, AFaultOutlivesItsProgram) {
  const auto reaching_past = [] {
    return ir::kernel("reach_past_the_end",
                      [](ir::Builder& k) { k.output("y")[0] = k.input("x")[k.thread() + 5]; });
  };
  const T result = launch(reaching_past(), {ones({2})}, {.threads = 1, .outputs = {Shape{1}}})[0];
  detail::flush(detail::erase(result).executor());
  default_engine().launcher().clear_caches();
  EXPECT_ERROR("reach_past_the_end", result.item<float>());
}

KILN_DEVICE_SUITE(SmallResults);

TEST_P(SmallResults, DoNotKeepTheBufferOfALargeSource) {
  const auto corner = [] { return (ones({256, 256}) * 2).slice(0, 0, 1); };
  std::vector<std::function<T(T)>> ops{
      [](T x) { return -std::move(x); },
      [](T x) { return slice_scatter(std::move(x), zeros({1, 1}), 1, 0, 1); },
      [](T x) { return scatter_add(std::move(x), 1, tensor({{0}}), ones({1, 1})); }};
  // Only a queued view can find that its source has gone meanwhile.
  if (std::ranges::count(fused_device_names(), GetParam()) > 0)
    ops.emplace_back([](const T& x) { return x.slice(1, 0, 9); });
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const std::int64_t before = settled_stats().bytes_in_use;
    T source = corner();
    sync(device());
    const T kept = ops[i](std::move(source));
    EXPECT_LT(settled_stats().bytes_in_use - before, 128 << 10) << "op " << i;
    EXPECT_EQ(std::abs(kept[{0, 1}].item<float>()), 2);
  }
}

}  // namespace
}  // namespace kiln::test
