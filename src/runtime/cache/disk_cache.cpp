#include "runtime/cache/disk_cache.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <system_error>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "platform/atomic_file.hpp"
#include "platform/host.hpp"

namespace kiln::detail::runtime {
namespace {

namespace fs = std::filesystem;

/// FNV-1a in 16 hexadecimal digits. Unlike `std::hash`, it is the same in every build.
std::string digest(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325ULL;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3ULL;
  return fmt::format("{:016x}", hash);
}

/// An entry is this heading, then the key, then the value. The heading has a fixed length.
std::string heading(std::string_view key, std::string_view value) {
  return fmt::format("kiln cache 1 {:016x} {:016x} {}\n", key.size(), value.size(), digest(value));
}

/// A file takes whole blocks, which matters for the tuner's tiny entries.
std::uintmax_t space_for(std::uintmax_t bytes) { return round_up<std::uintmax_t>(bytes, 4096); }

/// Whether `name` is a cache entry or an unfinished write of one. Kiln must delete no other file.
bool is_own_name(std::string_view name) {
  const bool is_digest =
      name.size() == 16 && name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
  return is_digest || AtomicFile::is_draft(name);
}

fs::path user_folder() {
  if (fs::path chosen = environment_variable("KILN_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path caches = environment_variable("XDG_CACHE_HOME"); !caches.empty()) return caches / "kiln";
  const fs::path home = environment_variable("HOME");
  return home.empty() ? home : home / ".cache" / "kiln";
}

}  // namespace

DiskCache::DiskCache(fs::path folder, std::uintmax_t capacity)
    : folder_(std::move(folder)), capacity_(capacity) {}

DiskCache DiskCache::for_user(std::string_view name) {
  const fs::path root = user_folder();
  return DiskCache(root.empty() ? root : root / name);
}

fs::path DiskCache::file_for(std::string_view key) const { return folder_ / digest(key); }

std::optional<std::string> DiskCache::load(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  std::ostringstream contents;
  contents << std::ifstream(file_for(key), std::ios::binary).rdbuf();
  const std::string entry = std::move(contents).str();

  const std::size_t value_start = heading({}, {}).size() + key.size();
  if (entry.size() < value_start) return std::nullopt;
  std::string value = entry.substr(value_start);
  if (!entry.starts_with(heading(key, value).append(key))) return std::nullopt;
  // The modification time stands in for the access time, which most file systems do not keep.
  std::error_code ignored;
  fs::last_write_time(file_for(key), fs::file_time_type::clock::now(), ignored);
  return value;
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  try {
    fs::create_directories(folder_);
    AtomicFile file(file_for(key));
    file.write(heading(key, value).append(key).append(value));
    // No fsync is needed, since the digest in the heading detects an entry damaged by a power cut.
    file.commit(AtomicFile::Durability::none);
  } catch (const std::exception&) {
    return;
  }

  // Measuring reads the whole folder, so a process does it at its first store and then only now and again.
  const auto space =
      static_cast<std::intmax_t>(space_for(heading({}, {}).size() + key.size() + value.size()));
  if (allowance_->fetch_sub(space) >= space) return;
  *allowance_ = static_cast<std::intmax_t>(capacity_ / 8);
  trim();
}

// Trims to 7/8 of the capacity, which leaves room for `allowance_`.
void DiskCache::trim() const {
  struct File {
    fs::file_time_type last_use;
    std::uintmax_t space;
    fs::path path;
  };
  std::vector<File> files;
  std::uintmax_t total = 0;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    // Another process may be deleting the same files.
    std::error_code is_gone;
    const std::uintmax_t bytes = entry->file_size(is_gone);
    if (is_gone || !is_own_name(entry->path().filename().string())) continue;
    total += files.emplace_back(File{entry->last_write_time(is_gone), space_for(bytes), entry->path()}).space;
  }
  std::ranges::sort(files, {}, &File::last_use);
  for (auto file = files.begin(); total > capacity_ - capacity_ / 8; total -= file++->space)
    fs::remove(file->path, error);
}

}  // namespace kiln::detail::runtime
