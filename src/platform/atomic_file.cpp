#include "platform/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cstdio>
#include <random>

#include "core/error_context.hpp"

namespace kiln::detail {
namespace {

constexpr const char* own_descriptors = "/proc/self/fd";

std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

void copy_access(const std::filesystem::path& source, const struct stat& status, int target) {
  // Only root may change the owner. If the group cannot be kept, the new group must not inherit its rights.
  const bool keeps_group = fchown(target, status.st_uid, status.st_gid) == 0 ||
                           fchown(target, static_cast<uid_t>(-1), status.st_gid) == 0;
  const mode_t group_bits = keeps_group ? S_IRWXG : (status.st_mode & S_IRWXO) << 3;
  fchmod(target, status.st_mode & (S_IRWXU | group_bits | S_IRWXO));

  constexpr const char* acl_name = "system.posix_acl_access";
  std::string acl(1 << 12, '\0');
  const ssize_t size = getxattr(source.c_str(), acl_name, acl.data(), acl.size());
  if (size > 0 && keeps_group) {
    fsetxattr(target, acl_name, acl.data(), size, 0);
  } else {
    fremovexattr(target, acl_name);
  }
}

}  // namespace

std::filesystem::path follow_links(std::filesystem::path path) {
  constexpr int most_links = 40;
  for (int links = 0; links <= most_links; ++links) {
    std::error_code is_no_link;
    const std::filesystem::path target = read_symlink(path, is_no_link);
    if (is_no_link) return path;
    path = path.parent_path() / target;
  }
  fail("its symbolic links form a circle");
}

void require_replaceable(const std::filesystem::path& path) {
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (!path.has_filename() || (exists && !S_ISREG(status.st_mode)))
    fail("expected the name of a file, not of a directory or a device");
  // Checked explicitly, because `rename` ignores the file's permissions, and so does root.
  if (exists && ((status.st_mode & 0222) == 0 || faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0))
    fail("the file is read-only; make it writable, or save under another name");
}

AtomicFile::AtomicFile(const std::filesystem::path& path, const std::filesystem::path& like)
    : path_(follow_links(path)) {
  require_replaceable(path);
  std::random_device random;
  draft_ = folder_of(path_) / fmt::format(".kiln-{:08x}{:08x}.part", random(), random());

  const std::filesystem::path& model = access(path_.c_str(), F_OK) == 0 ? path_ : like;
  struct stat status{};
  const bool has_model = stat(model.c_str(), &status) == 0;
  const mode_t mode = has_model ? 0600 : 0666;
  if (access(own_descriptors, X_OK) == 0)
    file_ = Descriptor(open(folder_of(path_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  if (!file_) {
    file_ = Descriptor(open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
    if (!file_) fail_to("create the file");
    is_named_ = true;
  }
  if (has_model) copy_access(model, status, file_.number());
}

AtomicFile::~AtomicFile() {
  if (is_named_) unlink(draft_.c_str());
}

void AtomicFile::write_at(std::uint64_t position, std::string_view bytes) {
  const std::uint64_t end = position + bytes.size();
  size_ = std::max(size_, end);
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(file_.number(), bytes.data(), bytes.size(), static_cast<off_t>(end - bytes.size()));
    if (written < 0 && errno != EINTR) fail_to("write the file");
    if (written > 0) bytes.remove_prefix(written);
  }
}

void AtomicFile::commit(Durability durability) {
  if (durability == Durability::on_disk && fsync(file_.number()) != 0) fail_to("write the file");
  const std::string unnamed = fmt::format("{}/{}", own_descriptors, file_.number());
  if (!is_named_ && linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) != 0)
    fail_to("name the file");
  is_named_ = true;
  if (std::rename(draft_.c_str(), path_.c_str()) != 0) fail_to("name the file");
  is_named_ = false;
  if (durability == Durability::none) return;
  // The new name must outlast a power cut too, though not every file system can promise that.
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
