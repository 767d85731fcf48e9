#pragma once

#include <cstdint>

#include "kiln/autodiff/graph.hpp"

namespace kiln::detail::autodiff {

/// A run of a user's gradient rule. What the rule captured by value is older than its node, and what it
/// computes is newer than the pass. It can reach a tensor from in between only through a variable that has
/// changed.
struct RuleScope {
  /// Refuses such a tensor.
  void check(const Variable& read) const;

  /// By the `graph_clock`.
  std::uint64_t node_time;
  std::uint64_t pass_time;
};

inline constinit thread_local const RuleScope* rule_scope = nullptr;

}  // namespace kiln::detail::autodiff
