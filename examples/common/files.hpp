#pragma once

#include <filesystem>
#include <fstream>
#include <kiln/core/error.hpp>
#include <string_view>

/// Makes the file's folder, and replaces the file in one step. A link stays a link, and permissions stay too.
inline void replace_file(const std::filesystem::path& name, std::string_view content) {
  namespace fs = std::filesystem;
  create_directories(name.parent_path());
  const fs::path path = weakly_canonical(name);
  const fs::file_status earlier = status(path);
  if (exists(earlier) && (earlier.permissions() & fs::perms::owner_write) == fs::perms::none)
    throw kiln::Error(name.string() + " is read-only");
  const fs::path draft = path.string() + ".part";
  std::ofstream file(draft, std::ios::binary);
  if (file && exists(earlier)) permissions(draft, earlier.permissions());
  file << content;
  file.close();
  if (!file) throw kiln::Error("cannot write " + draft.string());
  fs::rename(draft, path);
}
