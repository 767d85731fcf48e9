#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "io/descriptor.hpp"

namespace kiln::detail {

/// The file that a save to `path` replaces, which lies at the end of any symbolic links and need not exist.
std::filesystem::path follow_links(std::filesystem::path path);

/// Throws unless the file is absent, or a regular one that may be written. The error does not name the file.
void require_replaceable(const std::filesystem::path& path);

/// A file that takes the place of its path only when it is whole and on the disk. Until then, whatever
/// happens to the process, an earlier file there stays as it is. Errors do not name the file.
class AtomicFile {
 public:
  /// It gets the owner and the permissions of the file that it replaces, or else those of `like`.
  explicit AtomicFile(const std::filesystem::path& path, const std::filesystem::path& like = {});
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  std::uint64_t size() const { return size_; }
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;
  Descriptor file_;
  /// Where the file system allows, the draft has no name until it is whole, so that a kill leaves nothing
  /// behind.
  bool is_named_ = false;
  std::uint64_t size_ = 0;
};

/// Replaces a small file. `op` names the caller in errors.
void write_atomically(std::string_view op, const std::filesystem::path& path, std::string_view content);

}  // namespace kiln::detail
