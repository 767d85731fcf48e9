#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fusion/structure.hpp"

namespace kiln::detail::fusion {

/// A group and the optimization that won it.
struct Match {
  Group group;
  Structure structure;
  std::shared_ptr<Provider> provider;
  std::unique_ptr<Optimization> optimization;
};

/// A match at its place in a queue.
struct FusedGroup {
  std::shared_ptr<const Match> match;
  /// For each of the group's values: its slot, and whether the slot is dead after the group.
  std::vector<std::size_t> slots;
  std::vector<bool> is_dead_after;
  mutable std::atomic<bool> has_failed{false};
};

/// The order in which to run a queue of one outline. Ops whose results nothing needs are not in it, and an op
/// that is recomputed is in several steps.
struct Plan {
  struct Step {
    /// Positions in the queue: one op, or the nodes of `fused`.
    std::vector<std::size_t> ops;
    std::unique_ptr<FusedGroup> fused;
    /// The slots that nothing needs after this step.
    std::vector<std::size_t> dead_after;
    /// For each input of an unfused op, whether that is its slot's last use.
    std::vector<bool> is_last_use = {};
    /// The ops that the group is the epilogue of, if any: a product, and the reshapes that lead to
    /// `head_value`.
    std::vector<std::size_t> head = {};
    std::size_t head_value = 0;
    /// Whether a result of the head is needed after this step.
    bool keeps_product = false;
    /// Whether the group computes the first factor of the next step's product, which reads nothing else of
    /// it.
    bool is_prologue = false;
  };

  std::vector<Step> steps;
  /// The inputs that only dropped ops would have read.
  std::vector<std::size_t> unread;
  /// For each op, whether a provider that relies on exact sizes has seen it. The plan fits any sizes of the
  /// others.
  std::vector<bool> needs_sizes;
  /// The ops that ran unfused because other sizes broke an equality that their group relies on.
  mutable std::atomic<std::size_t> misfits{0};
  mutable std::atomic<bool> is_logged{false};
};

std::shared_ptr<const Plan> make_plan(const Work& work, std::span<const std::shared_ptr<Provider>> providers);

using Slots = SmallVector<std::size_t, 16>;

/// The slots that a step reads, and those that it computes. The results of its head are among both.
Slots inputs_of(const Plan::Step& step, const Work& work);
Slots results_of(const Plan::Step& step, const Work& work);

/// Fills in which slots die in each step, once the order is final.
void mark_last_uses(std::vector<Plan::Step>& steps, const Work& work);

/// About the memory that a plan takes once its optimizations have been compiled.
std::size_t bytes_of(const Plan& plan);

/// The plan as text: a line for each step, followed by its optimization's description.
std::string describe(const Plan& plan, const Work& work);

}  // namespace kiln::detail::fusion
