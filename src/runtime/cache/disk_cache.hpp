#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace kiln::detail::runtime {

/// Bytes that are slow to make, kept between runs with one file for each key. Any number of threads and
/// processes may share a folder. Whatever goes wrong with the folder or a file is a miss, never an error.
class DiskCache {
 public:
  static constexpr std::uintmax_t usual_capacity = std::uintmax_t{512} << 20;

  /// The first `store` creates the folder. An empty path disables the cache. When the entries outgrow
  /// `capacity` bytes, the least recently used are deleted.
  explicit DiskCache(std::filesystem::path folder, std::uintmax_t capacity = usual_capacity);

  /// The subfolder `name` of `$KILN_CACHE_DIR`, else of `$XDG_CACHE_HOME/kiln`, else of `~/.cache/kiln`.
  static DiskCache for_user(std::string_view name);

  const std::filesystem::path& folder() const { return folder_; }

  /// The key must hold all that the value depends on. It is compared in full.
  std::optional<std::string> load(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path file_for(std::string_view key) const;
  void trim() const;

  std::filesystem::path folder_;
  std::uintmax_t capacity_;
  /// The bytes that may still be stored before the folder is measured again. Copies of the cache share it.
  std::shared_ptr<std::atomic<std::intmax_t>> allowance_ = std::make_shared<std::atomic<std::intmax_t>>(0);
};

}  // namespace kiln::detail::runtime
