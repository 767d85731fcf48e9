#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace kiln::detail::runtime {

/// Bytes that are slow to make, kept between runs with one file for each key. Any number of threads and
/// processes may share a folder. Whatever goes wrong with the folder or a file is a miss, never an error.
class DiskCache {
 public:
  /// The folder is created by the first `store`. An empty path keeps nothing.
  explicit DiskCache(std::filesystem::path folder);

  /// The subfolder `name` of `$KILN_CACHE_DIR`, else of `$XDG_CACHE_HOME/kiln`, else of `~/.cache/kiln`.
  static DiskCache for_user(std::string_view name);

  const std::filesystem::path& folder() const { return folder_; }

  /// The key must hold all that the value depends on. It is compared in full.
  std::optional<std::string> load(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path file_for(std::string_view key) const;

  std::filesystem::path folder_;
};

}  // namespace kiln::detail::runtime
