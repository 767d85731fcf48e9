#pragma once

#include <cstdint>
#include <optional>

#include "kiln/autodiff/checkpointing.hpp"
#include "kiln/autodiff/graph.hpp"

// The scopes of a thread that decide whether and how its ops are recorded.
namespace kiln::detail::autodiff {

inline constinit thread_local bool grad_enabled = true;
/// Whether ops carry the derivatives of `grad` and `jvp` along. `NoGrad` clears this too, but those
/// transforms set it again, so that they work inside one.
inline constinit thread_local bool transforms_enabled = true;

/// The strategy of the innermost `CheckpointingGuard`.
inline constinit thread_local std::optional<Strategy> chosen_strategy;

/// A run of a user's gradient rule. What the rule captured by value is older than its node, and what it
/// computes is newer than the pass. Only a reassigned variable can lead it to a tensor from in between.
struct RuleScope {
  /// Throws if `read` was computed between the node's creation and the start of the pass.
  void check(const Variable& read) const;

  /// Both times are readings of `graph_clock`.
  std::uint64_t node_time;
  std::uint64_t pass_time;
};

inline constinit thread_local const RuleScope* rule_scope = nullptr;

}  // namespace kiln::detail::autodiff
