#include <algorithm>
#include <atomic>
#include <thread>

#include "kiln/data.hpp"
#include "kiln/io.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Loading, (std::vector<std::string>{"cpu", "cuda", "vulkan"}));

using namespace std::string_literals;
using T = Tensor<>;

/// A sample is its number, and a random one.
struct Noisy {
  std::int64_t count;
  std::atomic<int>* calls = nullptr;

  std::int64_t size() const { return count; }
  std::pair<T, T> get(std::int64_t index) const {
    if (calls != nullptr) ++*calls;
    if (index == 99) throw Error("sample 99 is bad");
    return {tensor(index), rand({index == 98 ? 2 : 1})};
  }
};

std::vector<double> epoch_of(DataLoader<Noisy>& loader) {
  std::vector<double> values;
  for (const auto& [numbers, noise] : loader) {
    EXPECT_EQ(noise.device(), default_device());
    for (const double value :
         (numbers.to(Device("cpu")) + noise.to(Device("cpu")).flatten() / 2).to_vector<double>())
      values.push_back(value);
  }
  return values;
}

TEST_P(Loading, TheSeedAloneDecidesTheBatches) {
  manual_seed(0);
  const T first_draw = rand({1});
  manual_seed(0);
  DataLoader alone(Noisy{10}, {.batch_size = 4, .shuffle = true, .seed = 3});
  DataLoader crowd(Noisy{10}, {.batch_size = 4, .shuffle = true, .num_workers = 3, .seed = 3});
  DataLoader other(Noisy{10}, {.batch_size = 4, .shuffle = true, .seed = 4});
  const std::vector<double> first = epoch_of(alone);
  const std::vector<double> second = epoch_of(alone);
  EXPECT_EQ(epoch_of(crowd), first);
  EXPECT_EQ(epoch_of(crowd), second);
  EXPECT_NE(epoch_of(other), first);
  EXPECT_FALSE(std::ranges::is_sorted(first) || std::ranges::is_permutation(first, second));
  EXPECT_TRUE(holds(sort(floor(tensor(second, {10}, {.device = Device("cpu")}))).values,
                    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
  EXPECT_TRUE(agrees(rand({1}), first_draw));

  crowd.seek(5);
  EXPECT_EQ(epoch_of(crowd), std::vector(second.begin() + 8, second.end()));
  EXPECT_EQ(DataLoader(Noisy{10}, {.batch_size = 4, .drop_last = true}).size(), 2);
}

TEST_P(Loading, WorkersRunAheadAndHandOverErrors) {
  std::atomic<int> calls = 0;
  {
    DataLoader loader(Noisy{50, &calls}, {.num_workers = 2, .prefetch_factor = 3});
    loader.next();
    while (calls < 7) std::this_thread::yield();
  }
  EXPECT_EQ(calls, 7);

  DataLoader loader(Noisy{102}, {.batch_size = 3, .num_workers = 2});
  loader.seek(32);
  EXPECT_ERROR("cannot stack samples 96 and 98, whose tensor 1 is f32 [1] and f32 [2]", loader.next());
  EXPECT_ERROR("sample 99 is bad", loader.next());
  EXPECT_TRUE(holds(loader.next().first, {0, 1, 2}));
  EXPECT_ERROR("pass it as arguments", capture([&] { return loader.next(); })());
  EXPECT_ERROR("2 sample(s) make no batch of 3", DataLoader(Noisy{2}, {.batch_size = 3, .drop_last = true}));
}

TEST_P(Loading, ALoopRunsThroughAWholeEpoch) {
  for (const int workers : {0, 2}) {
    DataLoader loader(Noisy{10}, {.batch_size = 4, .shuffle = true, .num_workers = workers, .seed = 1});
    const std::vector<double> first = epoch_of(loader);
    const std::vector<double> second = epoch_of(loader);
    loader.seek(0);
    for ([[maybe_unused]] const auto& batch : loader) break;
    EXPECT_EQ(loader.position(), 1);
    EXPECT_EQ(epoch_of(loader), second);
    loader.next();
    EXPECT_EQ(epoch_of(loader).size(), 10);

    loader.seek(0);
    std::vector<double> outer;
    for (const auto& [numbers, noise] : loader) {
      EXPECT_EQ(epoch_of(loader), second);
      for (const double number : numbers.to_vector<double>()) outer.push_back(number);
    }
    EXPECT_TRUE(std::ranges::equal(outer, first, {}, {}, [](double value) { return std::floor(value); }));
  }
}

TEST_P(Loading, ACheckpointGoesOnWithinItsEpoch) {
  const ScratchFolder folder;
  const auto unseeded = [] {
    return DataLoader(Noisy{10}, {.batch_size = 4, .shuffle = true, .num_workers = 1});
  };
  manual_seed(1);
  auto saved = unseeded();
  const std::vector<double> want = epoch_of(saved);
  saved.seek(0);
  for ([[maybe_unused]] const auto& batch : saved) break;
  io::save_checkpoint(folder.path() / "run", saved);

  manual_seed(2);
  auto resumed = unseeded();
  resumed.next();
  io::load_checkpoint(folder.path() / "run", resumed);
  EXPECT_EQ(epoch_of(resumed), std::vector(want.begin() + 4, want.end()));
}

TEST_P(Loading, WithoutASeedEachLoaderTakesOneFromManualSeed) {
  const auto orders = [](int seed) {
    DataLoader earlier(Noisy{20}, {.batch_size = 20, .shuffle = true});
    manual_seed(seed);
    DataLoader later(Noisy{20}, {.batch_size = 20, .shuffle = true});
    return std::vector{epoch_of(earlier), epoch_of(later), rand({1}).to_vector<double>()};
  };
  const auto one = orders(1);
  const auto two = orders(2);
  EXPECT_EQ(orders(1), one);
  EXPECT_NE(one[0], one[1]);
  EXPECT_NE(one[0], two[0]);
  EXPECT_NE(one[1], two[1]);
  manual_seed(1);
  EXPECT_EQ(rand({1}).to_vector<double>(), one[2]);
}

class Sources : public testing::Test {
 protected:
  DeviceGuard on_cpu{Device("cpu")};
  ScratchFolder folder;
};

TEST_F(Sources, TensorsAndIdxFiles) {
  const TensorDataset rows(arange(6).reshape({3, 2}), arange(3.0));
  EXPECT_TRUE(agrees(rows.get(2)[0], tensor({4, 5})));
  EXPECT_ERROR("TensorDataset: index 3 is out of range", rows.get(3));
  EXPECT_ERROR("equally many samples, got [3] and [2]", TensorDataset(ones({3}), ones({2})));

  const auto images = write_file(folder.path() / "images", "\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\2\1\2\x33\xFF"s);
  const auto labels = write_file(folder.path() / "labels", "\0\0\x08\1\0\0\0\2\7\5"s);
  const auto [image, label] = IdxDataset<>(images, labels).get(1);
  EXPECT_TRUE(agrees(image, tensor({{{0.2, 1.0}}}), 1e-7));
  EXPECT_TRUE(agrees(label, tensor(5)));
  EXPECT_ERROR("expected u8 images [N, H, W] and then", IdxDataset<>(labels, images));
}

TEST_F(Sources, TextHoweverItWasSaved) {
  const std::filesystem::path path = folder.path() / "text";
  for (const std::string& content : {"a\xC3\xA9\nb"s,
                                     "\xEF\xBB\xBF"
                                     "a\xC3\xA9\r\nb"s,
                                     "\xFF\xFE"
                                     "a\0\xE9\0\r\0\n\0b\0"s,
                                     "\xFE\xFF\0a\0\xE9\0\n\0b"s})
    EXPECT_EQ(read_text(write_file(path, content)), "a\xC3\xA9\nb");
  EXPECT_EQ(read_text(write_file(path, "")), "");
  EXPECT_ERROR("starts like UTF-16", read_text(write_file(path, "\xFF\xFEx")));

  const T tokens = load_text(write_file(path, "\1\2\3\4\5\6\7"));
  EXPECT_EQ(TextDataset(tokens, 3, 1).size(), 4);
  const TextDataset windows(tokens, 3);
  EXPECT_EQ(windows.size(), 2);
  EXPECT_TRUE(agrees(windows.get(1).first, tensor({4, 5, 6})));
  EXPECT_TRUE(agrees(windows.get(1).second, tensor({5, 6, 7})));
  EXPECT_ERROR("a context of 7 needs more tokens", TextDataset(tokens, 7));
}

}  // namespace
}  // namespace kiln::test
