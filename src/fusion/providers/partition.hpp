#pragma once

#include <cstddef>
#include <vector>

#include "fusion/analysis.hpp"
#include "ops/fused_nests.hpp"

namespace kiln::detail::fusion {

/// The views, innermost first, through which a nest sees a value. Each is the number of a node: a view op, or
/// an op on rows whose shape must be brought in line with the space.
using Chain = std::vector<std::size_t>;

FusedNests::View view_of(const Group& group, const Rows& rows, std::size_t link);

/// Whether a nest can compute a node's result as seen through `chain`, whatever its operands' strides are.
bool can_recompute(const Group& group, const Rows& rows, std::size_t index, const Chain& chain);

/// Which of a group's values are stored, and by which nests. Every other value is recomputed where it is
/// used: a view of an element-wise result is that op on views of its operands.
struct Partition {
  /// A stored value, or the share of it that one input of a concatenation gives.
  struct Output {
    std::size_t value = 0;
    std::size_t input = 0;

    friend auto operator<=>(const Output&, const Output&) = default;
  };

  struct Part {
    /// A part reads only the results of parts with a smaller depth.
    int depth = 0;
    /// The part's connected component; see `components_of`.
    std::size_t component = 0;
    Shape space;
    bool reduces = false;
    std::vector<Output> outputs;
  };

  /// Every op of the group must fit in a nest or end one, and `rows_of` must succeed on it.
  explicit Partition(const Group& fused);

  /// The chain through which a node sees its inputs if it is seen through `outer`.
  Chain chain_of_inputs(std::size_t node, const Chain& outer) const;

  const Group& group;
  Rows rows;
  /// Indexed by value.
  std::vector<bool> is_stored;
  /// Sorted by depth.
  std::vector<Part> parts;
  /// The view nodes that lead to outputs. They run unfused after the nests.
  std::vector<std::size_t> views;

 private:
  void choose_stored_values();
  /// Whether a nest writes the value in parts or through an index.
  bool is_assembled(std::size_t value) const {
    return !fits_in_nest(group.nodes[*group.values[value].producer].call.op);
  }
  std::vector<int> depths(std::vector<int> in_place) const;
  void add_output(const Part& wanted);
  void form_parts();
  void delay_parts();
};

}  // namespace kiln::detail::fusion
