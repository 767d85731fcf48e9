#pragma once

#include <optional>
#include <string_view>

#include "autodiff/gradient_sum.hpp"
#include "autodiff/saved.hpp"
#include "kiln/autodiff/graph.hpp"

namespace kiln::detail::autodiff {

/// One node's turn in a backward pass.
struct Step {
  const Ref<Node>& node;
  /// The gradient of each of the node's results. These and the gradients that the node returns are tensors of
  /// the backend below, or `Variable`s if the pass is recorded.
  AnyTensors gradients;
  /// Whether the gradient of each input is wanted.
  SmallVector<bool, 8> wanted;
  bool retains_graph;
  bool is_recorded;
  Recomputed& recomputed;
  /// The `graph_clock` when the pass began.
  std::uint64_t start;

  /// Set by a node that returns its result's gradient as that of its first input.
  std::optional<Placement> placement = {};
};

/// Throws the error for a second backward through a node that has freed its saved tensors.
[[noreturn]] void refuse_freed(std::string_view op);

}  // namespace kiln::detail::autodiff
