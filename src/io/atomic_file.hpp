#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "io/descriptor.hpp"

namespace kiln::detail {

/// A file that takes the place of its path only when it is whole and on the disk. Until then, whatever
/// happens to the process, an earlier file there stays as it is. Errors do not name the file.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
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
