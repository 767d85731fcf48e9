#include "platform/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

namespace kiln::detail {
namespace {

bool is_at(const Descriptor& file, const std::filesystem::path& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.number(), &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

}  // namespace

FileLock::FileLock(const std::filesystem::path& path, IfHeld if_held) : path_(absolute(path)) {
  // The holder unlinks the file on release, so a lock counts only if the locked file is still at the path.
  do {
    file_ = Descriptor(open(path_.c_str(), O_CREAT | O_RDWR | O_CLOEXEC | O_NOFOLLOW, 0666));
    if (!file_) fail_to("create the file");
    int status = 0;
    do {
      status = flock(file_.number(), if_held == IfHeld::wait ? LOCK_EX : LOCK_EX | LOCK_NB);
    } while (status != 0 && errno == EINTR);
    // Any other failure means a file system without locks, on which the work must still be possible.
    if (status != 0 && errno == EWOULDBLOCK) file_ = Descriptor();
  } while (file_ && !is_at(file_, path_));
}

FileLock::~FileLock() {
  if (!file_ || origin_.is_inherited()) return;
  unlink(path_.c_str());
  // Closing would not end a lock that a child of `fork` shares.
  flock(file_.number(), LOCK_UN);
}

}  // namespace kiln::detail
