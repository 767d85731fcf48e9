#pragma once

#include <cstdint>
#include <filesystem>

#include "core/fork.hpp"
#include "platform/descriptor.hpp"

namespace kiln::detail {

/// A scoped lock between threads and processes: an advisory lock on a file that is created and removed with
/// it. The system releases the lock of a killed process. Errors do not name the file.
class FileLock {
 public:
  enum class IfHeld : std::uint8_t { wait, give_up };

  FileLock(const std::filesystem::path& path, IfHeld if_held);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  /// False if the lock was held elsewhere and `IfHeld::give_up` was given.
  explicit operator bool() const { return static_cast<bool>(file_); }

 private:
  std::filesystem::path path_;
  Descriptor file_;
  Origin origin_;
};

}  // namespace kiln::detail
