#pragma once

#include <filesystem>
#include <string_view>

namespace kiln::detail {

/// A read-only memory mapping of a file. Errors do not name the file.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

  /// Drops the pages read so far from the process's resident set. They can be read again.
  void release_pages() const;

 private:
  std::string_view bytes_;
};

}  // namespace kiln::detail
