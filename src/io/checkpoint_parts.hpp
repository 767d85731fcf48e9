#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/io/checkpoint.hpp"

namespace kiln::detail {

using Notes = std::map<std::string, std::string>;

/// The notes whose keys start with `prefix`, with the prefix removed.
Notes notes_under(const Notes& notes, const std::string& prefix);

/// Whether loading these parts resumes a run. Modules alone are weights, and leave the seed as it is.
bool restores_random_streams(const std::vector<CheckpointPart>& parts);

/// Each part of a checkpoint by its name, without its tensors. `op` names the caller in errors.
std::map<std::string, SavedState> read_checkpoint_notes(std::string_view op,
                                                        const std::filesystem::path& path);

}  // namespace kiln::detail
