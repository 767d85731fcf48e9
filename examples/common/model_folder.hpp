#pragma once

#include <filesystem>
#include <kiln/data.hpp>
#include <nlohmann/json.hpp>
#include <string>

#include "files.hpp"

/// What `use` makes of a JSON file. An error in either names the file.
auto read_json(const std::filesystem::path& path, const auto& use) {
  try {
    return use(nlohmann::json::parse(kiln::read_text(path)));
  } catch (const nlohmann::json::exception& error) {
    throw kiln::Error(path.string() + ": " + error.what());
  }
}

inline void write_config(const std::filesystem::path& folder, const nlohmann::json& config) {
  replace_file(folder / "config.json",
               config.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
}

/// So that a result replaces no model, other than that of an earlier run that it `resumes`.
inline void require_free_folder(const std::filesystem::path& source, const std::filesystem::path& target,
                                bool resumes) {
  if (exists(source) && exists(target) && equivalent(source, target))
    throw kiln::Error("the result needs a folder of its own, not " + source.string());
  if (exists(target / "config.json") && !(resumes && exists(target / "checkpoint.safetensors")))
    throw kiln::Error(target.string() + " holds another model; choose a new folder for the result");
}
