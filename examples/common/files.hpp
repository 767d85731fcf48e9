#pragma once

#include <filesystem>
#include <fstream>
#include <kiln/core/error.hpp>
#include <string_view>

/// Makes the file's folder, and replaces the file in one step.
inline void replace_file(const std::filesystem::path& path, std::string_view content) {
  create_directories(path.parent_path());
  const std::filesystem::path draft = path.string() + ".part";
  std::ofstream file(draft, std::ios::binary);
  file << content;
  file.close();
  if (!file) throw kiln::Error("cannot write " + draft.string());
  std::filesystem::rename(draft, path);
}
