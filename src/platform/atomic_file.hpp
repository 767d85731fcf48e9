#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "platform/descriptor.hpp"

namespace kiln::detail {

/// The file that a save to `path` replaces, which lies at the end of any symbolic links and need not exist.
std::filesystem::path follow_links(std::filesystem::path path);

/// Throws unless the file is absent, or a regular one that may be written. The error does not name the file.
void require_replaceable(const std::filesystem::path& path);

/// Writes a temporary file (the draft), which `commit` renames to the path. Until then an existing file there
/// stays intact, whatever happens to the process. Errors do not name the file.
class AtomicFile {
 public:
  enum class Durability : bool { none, on_disk };

  /// The new file gets the owner and permissions of the file that it replaces, or else those of `like`.
  explicit AtomicFile(const std::filesystem::path& path, const std::filesystem::path& like = {});
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes) { write_at(size_, bytes); }
  void write_at(std::uint64_t position, std::string_view bytes);
  void commit(Durability durability = Durability::on_disk);

  /// Whether a file's name is that of a draft, which a killed process may have left.
  static bool is_draft(std::string_view name) {
    return name.starts_with(".kiln-") && name.ends_with(".part");
  }

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;
  Descriptor file_;
  /// Where `O_TMPFILE` works, the draft is unnamed until `commit`, so a killed process leaves nothing behind.
  bool is_named_ = false;
  std::uint64_t size_ = 0;
};

/// Replaces a small file. `op` names the caller in errors.
void write_atomically(std::string_view op, const std::filesystem::path& path, std::string_view content);

}  // namespace kiln::detail
