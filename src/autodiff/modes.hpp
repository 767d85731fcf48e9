#pragma once

#include <optional>

#include "kiln/autodiff/checkpointing.hpp"

// The scopes of a thread that decide whether and how its ops are recorded.
namespace kiln::detail::autodiff {

inline constinit thread_local bool grad_enabled = true;

/// That of the innermost `CheckpointingGuard`.
inline constinit thread_local std::optional<Strategy> chosen_strategy;

}  // namespace kiln::detail::autodiff
