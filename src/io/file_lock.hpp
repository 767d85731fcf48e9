#pragma once

#include <cstdint>
#include <filesystem>

#include "core/fork.hpp"
#include "io/descriptor.hpp"

namespace kiln::detail {

/// Keeps other threads and processes out while it lives, by an advisory lock on a file that it makes and
/// removes. The system ends the lock of a process that is killed. Errors do not name the file.
class FileLock {
 public:
  enum class IfHeld : std::uint8_t { wait, give_up };

  FileLock(const std::filesystem::path& path, IfHeld if_held);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  /// False if it gave up.
  explicit operator bool() const { return static_cast<bool>(file_); }

 private:
  std::filesystem::path path_;
  Descriptor file_;
  Origin origin_;
};

}  // namespace kiln::detail
