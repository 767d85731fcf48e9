#include "platform/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "platform/descriptor.hpp"

namespace kiln::detail {

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without `O_NONBLOCK`, opening a pipe would wait for its writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.number(), &status) != 0) fail_to("open the file");
  if (!S_ISREG(status.st_mode))
    fail("expected a file, got {}", S_ISDIR(status.st_mode) ? "a directory" : "a pipe or a device");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return;
  const void* const address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) fail_to("map the file");
  bytes_ = {static_cast<const char*>(address), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::release_pages() const {
  if (!bytes_.empty()) madvise(const_cast<char*>(bytes_.data()), bytes_.size(), MADV_DONTNEED);
}

}  // namespace kiln::detail
