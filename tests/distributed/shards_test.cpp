#include "kiln/data.hpp"
#include "support/checks.hpp"

namespace kiln::test {
namespace {

auto loader_of(const Shard& shard, std::int64_t batch_size = 5) {
  const DeviceGuard on_cpu{Device("cpu")};
  return DataLoader(
      TensorDataset(arange(12.0)),
      {.batch_size = batch_size, .shuffle = true, .num_workers = shard.index, .seed = 3, .shard = shard});
}

TEST(Shards, TogetherAreTheBatchesOfOneLoader) {
  for (const int count : {2, 3, 5}) {
    auto whole = loader_of({});
    std::vector<decltype(whole)> parts;
    parts.reserve(count);
    for (int index = 0; index < count; ++index) parts.push_back(loader_of({index, count}));
    for (int batch = 0; batch < 7; ++batch) {
      const auto [want] = whole.next();
      std::vector<Tensor<>> joined;
      double weighted = 0;
      for (auto& part : parts) {
        const auto [got] = part.next();
        EXPECT_EQ(part.size(), whole.size());
        EXPECT_LE(std::abs(got.size(0) * count - want.size(0)), count);
        if (part.weight() > 0) joined.push_back(got);
        weighted += part.weight() * mean(got).item<double>() / count;
      }
      EXPECT_TRUE(agrees(cat(joined, 0), want));
      EXPECT_NEAR(weighted, mean(want).item<double>(), 1e-5);
      EXPECT_EQ(whole.weight(), 1);
    }
  }
}

TEST(Shards, WithoutASeedDoNotOverlap) {
  const DeviceGuard on_cpu{Device("cpu")};
  std::vector<Tensor<>> parts;
  for (const int rank : {0, 1}) {
    manual_seed(rank);
    parts.push_back(
        DataLoader(TensorDataset(arange(12)), {.batch_size = 12, .shuffle = true, .shard = {rank, 2}})
            .next()[0]);
  }
  EXPECT_TRUE(agrees(sort(cat(parts, 0)).values, arange(12)));
}

TEST(Shards, MustExist) {
  EXPECT_ERROR("there is no shard 2 among 2", loader_of({2, 2}));
  EXPECT_ERROR("there is no shard 0 among 0", loader_of({0, 0}));
  EXPECT_ERROR("cannot cut batches of 2 into 3 shards", loader_of({0, 3}, 2));
  EXPECT_ERROR("no batch yet", loader_of({}).weight());
}

}  // namespace
}  // namespace kiln::test
