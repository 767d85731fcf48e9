#include "runtime/cache/disk_cache.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <thread>
#include <vector>

#include "scratch_folder.hpp"

namespace kiln::detail::runtime {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

class DiskCacheTest : public testing::Test {
 protected:
  test::ScratchFolder folder;
  DiskCache cache{folder.path()};
};

TEST_F(DiskCacheTest, DeletesWhatWasUsedLongestAgoAndNothingElse) {
  constexpr std::uintmax_t capacity = 1 << 20;
  const DiskCache small(folder.path(), capacity);
  const std::string value(30'000, 'x');
  std::ofstream(folder.path() / "notes.txt") << "the user's own";
  small.store("forgotten", value);
  small.store("favourite", value);
  for (int key = 0; key < 100; ++key) {
    // A file system's clock may be coarse, so all that is there is made older by hand.
    for (const fs::path& file : folder.files())
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::seconds(10));
    ASSERT_EQ(small.load("favourite"), value);
    small.store(std::to_string(key), value);
    std::uintmax_t bytes = 0;
    for (const fs::path& file : folder.files()) bytes += fs::file_size(file);
    ASSERT_LE(bytes, capacity);
  }
  EXPECT_EQ(small.load("forgotten"), std::nullopt);
  EXPECT_EQ(small.load("99"), value);
  EXPECT_TRUE(fs::exists(folder.path() / "notes.txt"));
}

/// Sets an environment variable, or unsets it for null, until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* const old = std::getenv(name)) old_ = old;
    assign(value);
  }
  ~ScopedVariable() { assign(old_ ? old_->c_str() : nullptr); }

 private:
  void assign(const char* value) const { value != nullptr ? setenv(name_, value, 1) : unsetenv(name_); }

  const char* name_;
  std::optional<std::string> old_;
};

TEST_F(DiskCacheTest, KeepsAnyBytesForAnotherInstance) {
  EXPECT_EQ(cache.load("key"), std::nullopt);
  cache.store("key", "a\0\r\n\xff"s);
  cache.store("", "");
  const DiskCache later(folder.path());
  EXPECT_EQ(later.load("key"), "a\0\r\n\xff"s);
  EXPECT_EQ(later.load(""), "");
  EXPECT_EQ(later.load("other"), std::nullopt);
}

TEST_F(DiskCacheTest, EveryTruncationIsAMiss) {
  cache.store("key", "value");
  const fs::path file = folder.files().at(0);
  for (std::uintmax_t size = fs::file_size(file); size-- > 0;) {
    fs::resize_file(file, size);
    EXPECT_EQ(cache.load("key"), std::nullopt) << size;
  }
  cache.store("key", "value");
  EXPECT_EQ(cache.load("key"), "value");
}

TEST_F(DiskCacheTest, EveryChangedByteIsAMiss) {
  cache.store("key", "value");
  const fs::path file = folder.files().at(0);
  for (std::uintmax_t position = 0; position < fs::file_size(file); ++position) {
    std::fstream(file, std::ios::in | std::ios::out).seekp(static_cast<std::streamoff>(position)).put('#');
    EXPECT_EQ(cache.load("key"), std::nullopt) << position;
    cache.store("key", "value");
  }
}

TEST_F(DiskCacheTest, AnotherKeysEntryIsAMiss) {
  cache.store("one", "value");
  const fs::path first = folder.files().at(0);
  fs::remove(first);
  cache.store("two", "value");
  fs::rename(folder.files().at(0), first);
  EXPECT_EQ(cache.load("one"), std::nullopt);
}

TEST_F(DiskCacheTest, CreatesItsFolder) {
  const DiskCache nested(folder.path() / "a" / "b");
  nested.store("key", "value");
  EXPECT_EQ(nested.load("key"), "value");
}

TEST_F(DiskCacheTest, ToleratesAFolderThatCannotBeWritten) {
  // Permissions would not stop a test that runs as root, but a file in the folder's place does.
  std::ofstream(folder.path() / "file") << "text";
  for (const DiskCache& unusable : {DiskCache(folder.path() / "file" / "cache"), DiskCache("")}) {
    unusable.store("key", "value");
    EXPECT_EQ(unusable.load("key"), std::nullopt);
  }
}

TEST_F(DiskCacheTest, ToleratesAFolderInAnEntrysPlace) {
  cache.store("key", "value");
  const fs::path file = folder.files().at(0);
  fs::remove(file);
  fs::create_directory(file);
  cache.store("key", "value");
  EXPECT_EQ(cache.load("key"), std::nullopt);
  EXPECT_EQ(folder.files().size(), 1U);
}

TEST_F(DiskCacheTest, ReadersNeverSeePartOfAWrite) {
  constexpr std::size_t size = 100'000;
  cache.store("key", std::string(size, 'a'));
  std::vector<std::thread> threads;
  for (const char letter : {'a', 'b', 'c', 'd'}) {
    threads.emplace_back([&, letter] {
      for (int round = 0; round < 20; ++round) {
        cache.store("key", std::string(size, letter));
        const std::string value = cache.load("key").value_or("missing");
        EXPECT_TRUE(value == std::string(size, value[0]));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(folder.files().size(), 1U);
}

TEST(DiskCacheFolder, FollowsTheEnvironment) {
  const ScopedVariable no_choice("KILN_CACHE_DIR", nullptr);
  const ScopedVariable no_caches("XDG_CACHE_HOME", "");
  const ScopedVariable no_home("HOME", nullptr);
  EXPECT_EQ(DiskCache::for_user("name").folder(), "");
  const ScopedVariable home("HOME", "/home/user");
  EXPECT_EQ(DiskCache::for_user("name").folder(), "/home/user/.cache/kiln/name");
  const ScopedVariable caches("XDG_CACHE_HOME", "/caches");
  EXPECT_EQ(DiskCache::for_user("name").folder(), "/caches/kiln/name");
  const ScopedVariable choice("KILN_CACHE_DIR", "/chosen");
  EXPECT_EQ(DiskCache::for_user("name").folder(), "/chosen/name");
}

}  // namespace
}  // namespace kiln::detail::runtime
