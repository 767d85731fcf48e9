#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "fusion/dependencies.hpp"

// A value that two groups need is written once and read once. If its sources take about as much memory as it
// does, the later group reads those instead and computes it again.
namespace kiln::detail::fusion {

/// Whether a pending op's result is better computed by each of its readers than stored.
bool is_better_recomputed(const Dependencies& dependencies, std::size_t op);

/// A group's ops, less those that are left to their later readers.
struct Recomputation {
  /// The ops that the group still runs, in the order given.
  std::vector<std::size_t> run;
  /// The ops that stay pending, sorted. Some of them may run in this group as well.
  std::vector<std::size_t> pending;
};

/// Chooses the results of `members` that are not to be stored. The result of `due` is stored in any case.
Recomputation choose_recomputed(const Dependencies& dependencies, std::span<const std::size_t> members,
                                std::size_t due);

}  // namespace kiln::detail::fusion
