#pragma once

#include <filesystem>
#include <string_view>

namespace kiln::detail {

/// A file's content in memory, read as it is touched. Errors do not name the file.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

  /// Stops the pages that have been read from counting as the process's memory. They can be read again.
  void release_pages() const;

 private:
  std::string_view bytes_;
};

}  // namespace kiln::detail
