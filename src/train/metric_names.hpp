#pragma once

#include <string>
#include <vector>

#include "kiln/train/trainer.hpp"

namespace kiln::detail {

// The keys that `fit` itself puts into a history.
inline constexpr const char* step_key = "step";
inline constexpr const char* lr_key = "lr";
inline constexpr const char* skipped_key = "skipped_steps";
inline constexpr const char* validation_prefix = "val_";

/// Throws unless each metric gets a column of its own, and it is clear which round is best.
void check_metric_names(const std::vector<std::string>& names, const FitOptions& options,
                        bool has_validation);

bool maximizes(const FitOptions& options);

}  // namespace kiln::detail
