#include "runtime/disk_cache.hpp"

#include <fmt/core.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>
#include <utility>

namespace kiln::detail::runtime {
namespace {

namespace fs = std::filesystem;

/// FNV-1a in 16 hexadecimal digits. Unlike `std::hash`, it is the same in every build.
std::string digest(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325ULL;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3ULL;
  return fmt::format("{:016x}", hash);
}

/// An entry is this heading, then the key, then the value. Its length does not depend on the arguments.
std::string heading(std::string_view key, std::string_view value) {
  return fmt::format("kiln cache 1 {:016x} {:016x} {}\n", key.size(), value.size(), digest(value));
}

fs::path path_from_environment(const char* variable) {
  const char* const value = std::getenv(variable);
  return value != nullptr ? value : "";
}

fs::path user_folder() {
  if (fs::path chosen = path_from_environment("KILN_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path caches = path_from_environment("XDG_CACHE_HOME"); !caches.empty())
    return caches / "kiln";
  const fs::path home = path_from_environment("HOME");
  return home.empty() ? home : home / ".cache" / "kiln";
}

}  // namespace

DiskCache::DiskCache(fs::path folder) : folder_(std::move(folder)) {}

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
  return value;
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  std::error_code error;
  fs::create_directories(folder_, error);

  // Readers see the whole entry or none, because it gets its name by a rename. The draft's name is random:
  // process numbers repeat between containers that share a folder.
  const fs::path file = file_for(key);
  std::random_device random;
  const fs::path draft = fs::path(file).concat(fmt::format(".{:08x}{:08x}", random(), random()));
  std::ofstream stream(draft, std::ios::binary);
  stream << heading(key, value) << key << value;
  stream.close();
  if (stream) fs::rename(draft, file, error);
  if (!stream || error) fs::remove(draft, error);
}

}  // namespace kiln::detail::runtime
