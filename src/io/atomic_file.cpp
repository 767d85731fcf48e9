#include "io/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <random>

#include "core/error_context.hpp"

namespace kiln::detail {
namespace {

constexpr const char* own_descriptors = "/proc/self/fd";

std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

}  // namespace

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  struct stat previous{};
  const bool replaces = stat(path_.c_str(), &previous) == 0;
  if (!path_.has_filename() || (replaces && !S_ISREG(previous.st_mode)))
    fail("expected the name of a file, not of a directory or a device");
  std::random_device random;
  draft_ = folder_of(path_) / fmt::format(".kiln-{:08x}{:08x}.part", random(), random());

  if (access(own_descriptors, X_OK) == 0)
    file_ = Descriptor(open(folder_of(path_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  if (!file_) {
    file_ = Descriptor(open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
    if (!file_) fail_to("create the file");
    is_named_ = true;
  }
  if (replaces) fchmod(file_.number(), previous.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (is_named_) unlink(draft_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_.number(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to("write the file");
    if (written > 0) bytes.remove_prefix(written);
  }
}

void AtomicFile::commit() {
  if (fsync(file_.number()) != 0) fail_to("write the file");
  const std::string unnamed = fmt::format("{}/{}", own_descriptors, file_.number());
  if (!is_named_ && linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) != 0)
    fail_to("name the file");
  is_named_ = true;
  if (std::rename(draft_.c_str(), path_.c_str()) != 0) fail_to("name the file");
  is_named_ = false;
  // So that the new name outlasts a power cut. Not every file system can do that.
  const Descriptor folder(open(folder_of(path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder) fsync(folder.number());
}

void write_atomically(std::string_view op, const std::filesystem::path& path, std::string_view content) {
  in_context(about_file(op, path), [&] {
    AtomicFile file(path);
    file.write(content);
    file.commit();
  });
}

}  // namespace kiln::detail
