// What a save does to the files that were there before.
#include <algorithm>
#include <thread>

#include "kiln/io.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;

class Replacing : public testing::Test {
 protected:
  /// Two tensors, each in a shard of its own if the name is that of an index.
  void save(const std::string& name, int value) const {
    const Tensor<> x = tensor({value}, {.device = Device("cpu")});
    io::save_safetensors(at(name), {{"a", x}, {"b", x}}, {.max_shard_bytes = 1});
  }
  std::vector<int> load(const std::string& name) const {
    const StateDict<> tensors = io::load_safetensors(at(name));
    return {tensors.at("a").item<int>(), tensors.at("b").item<int>()};
  }
  fs::path at(const std::string& name) const { return folder.path() / name; }

  DeviceGuard on_cpu{Device("cpu")};
  ScratchFolder folder;
  const std::string index = "model.safetensors.index.json";
};

TEST_F(Replacing, GoesThroughSymbolicLinks) {
  create_directory(at("store"));
  fs::create_symlink("../second", at("store/first"));
  fs::create_symlink("store/weights", at("second"));
  for (const int value : {1, 2}) {
    save("store/first", value);
    EXPECT_EQ(load("store/weights"), std::vector(2, value));
  }
  EXPECT_TRUE(is_symlink(at("store/first")) && is_symlink(at("second")));

  fs::create_symlink("circle", at("circle"));
  EXPECT_ERROR("form a circle", save("circle", 1));

  save(index, 1);
  fs::create_symlink(index, at("latest.index.json"));
  save("latest.index.json", 2);
  EXPECT_EQ(load(index), std::vector(2, 2));
  fs::create_symlink("../" + index, at("store/far.index.json"));
  EXPECT_ERROR("a link into another folder", save("store/far.index.json", 3));
}

TEST_F(Replacing, SparesWhatIsReadOnly) {
  save("whole", 1);
  save(index, 1);
  for (const char* const name : {"whole", "model-00002-of-00002.safetensors"})
    permissions(at(name), fs::perms::owner_read);
  EXPECT_ERROR("whole': the file is read-only", save("whole", 2));
  EXPECT_ERROR("read-only", io::save_npy(at("whole"), ones({1})));
  EXPECT_ERROR("shard 'model-00002-of-00002.safetensors': the file is read-only", save(index, 2));
  EXPECT_EQ(load("whole"), std::vector(2, 1));
  EXPECT_EQ(load(index), std::vector(2, 1));
}

TEST_F(Replacing, KeepsPermissions) {
  constexpr fs::perms own = fs::perms::owner_read | fs::perms::owner_write;
  save("whole", 1);
  save(index, 1);
  for (const fs::path& path : folder.files()) {
    if (path.filename() != index) permissions(path, own);
  }
  save("whole", 2);
  save(index, 2);
  EXPECT_EQ(folder.files().size(), 4);
  for (const fs::path& path : folder.files())
    EXPECT_TRUE(path.filename() == index || status(path).permissions() == own) << path;
}

TEST_F(Replacing, SparesShardsThatAnotherIndexNames) {
  save(index, 1);
  copy_file(at(index), at("backup.index.json"));
  save(index, 2);
  EXPECT_EQ(load("backup.index.json"), std::vector(2, 1));
  EXPECT_EQ(load(index), std::vector(2, 2));
}

TEST_F(Replacing, TwoShardedSavesAtOnceLeaveOneOfTheModels) {
  for (int round = 0; round < 20; ++round) {
    if (round % 2 == 0) std::ranges::for_each(folder.files(), [](const fs::path& path) { remove(path); });
    {
      const std::jthread other([&] { save(index, 1); });
      save(index, 2);
    }
    const std::vector<int> values = load(index);
    EXPECT_EQ(values[0], values[1]);
    EXPECT_EQ(folder.files().size(), 3);
  }
}

}  // namespace
}  // namespace kiln::test
