#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "model.hpp"
#include "preprocessing.hpp"

namespace resnet {

/// The config.json of a model's folder, as timm reads and writes it.
struct Config {
  std::string architecture;
  /// Their numbers where the file has no names.
  std::vector<std::string> classes;
  Preprocessing preprocessing;

  static Config load(const std::filesystem::path& folder);
  void save(const std::filesystem::path& folder) const;
};

/// In evaluation mode.
Model load(const std::filesystem::path& folder);

}  // namespace resnet
