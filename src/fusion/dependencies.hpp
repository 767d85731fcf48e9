#pragma once

#include <cstddef>
#include <vector>

#include "fusion/work.hpp"
#include "ops/shape_rules.hpp"

namespace kiln::detail::fusion {

/// What the planner knows about a queue's ops, and which of them are still to be planned.
struct Dependencies {
  static constexpr std::size_t none = ~std::size_t{0};

  explicit Dependencies(const Work& queued);

  /// A view has no memory of its own: it is its source that must be stored.
  bool must_store(std::size_t op) const { return must_exist[op] && !is_view(work.ops[op].call.op); }

  /// The pending op that computes `slot`, if any.
  std::size_t pending_producer(std::size_t slot) const {
    return producer[slot] != none && is_pending[producer[slot]] ? producer[slot] : none;
  }

  /// `op` and the pending ops that it needs, in order, except those that `is_excluded`.
  std::vector<std::size_t> with_ancestors(std::size_t op, const std::vector<bool>& is_excluded) const;

  const Work& work;
  std::vector<std::size_t> producer;
  /// For each slot, how often pending ops read it.
  std::vector<int> reads;
  std::vector<bool> is_pending;
  /// For each op, whether its result ends up in memory however it is planned.
  std::vector<bool> must_exist;
};

}  // namespace kiln::detail::fusion
