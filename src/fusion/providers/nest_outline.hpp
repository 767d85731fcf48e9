#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "fusion/providers/partition.hpp"
#include "ops/fused_nests.hpp"

namespace kiln::detail::fusion {

/// A member of `FusedNests` without its sizes. It names the group's nodes and values that they come from.
struct NestOutline {
  struct Input {
    Chain chain;
    /// Set if the input is the positions that this node needs, or the table of this gather.
    std::optional<std::size_t> node = {};
  };
  struct Output {
    /// The value whose shape is the nest's space, unless the output is reduced.
    std::size_t shaped_like;
    std::size_t result;
    /// The node that makes the result, and which of its inputs the output is if that is a concatenation.
    std::size_t node;
    std::size_t part = 0;
  };

  /// Returns nothing if the sizes of `group` break an equality that the nest relies on.
  std::optional<FusedNests::Member> with_sizes(const Group& group, const Rows& rows) const;

  ir::NestRef nest;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
};

/// Independent nests that make one `Fused` op.
struct LaunchOutline {
  /// Builds the nest of `part`, from its outputs back to values that are in memory.
  void add(const Partition& partition, const Partition::Part& part);

  std::vector<NestOutline> nests;
  /// The values that the launch reads, and for each whether this is its last use in the group.
  std::vector<std::size_t> inputs;
  std::vector<bool> is_last_use;
  std::vector<std::size_t> outputs;
  /// The nodes whose scalars make up the op's arguments.
  std::vector<std::size_t> argument_nodes;
};

SmallVector<const TensorSpec*, 3> input_specs(const Group& group, const Group::Node& node);

}  // namespace kiln::detail::fusion
