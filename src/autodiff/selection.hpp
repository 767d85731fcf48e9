#pragma once

#include <set>
#include <span>
#include <unordered_set>
#include <utility>
#include <vector>

#include "kiln/autodiff/graph.hpp"

namespace kiln::detail::autodiff {

/// The root and the nodes that it depends on, newest first, as far back as `oldest`.
std::vector<const Node*> ancestry(const Node& root, std::uint64_t oldest = 0);

/// The part of a graph that lies between its root and the tensors in `BackwardOptions::inputs`.
class Selection {
 public:
  Selection(const Edge& root, std::span<const GradientKey> keys);

  /// Whether that result of the node is a selected tensor.
  bool names(const Node& node, std::size_t result) const { return named_.contains({&node, result}); }
  /// Whether the node made a selected tensor, or depends on one.
  bool needs(const Node& node) const { return needed_.contains(&node); }
  /// Whether an input of the node is needed.
  bool passes_through(const Node& node) const;

 private:
  std::set<std::pair<const Node*, std::size_t>> named_;
  std::unordered_set<const Node*> needed_;
};

}  // namespace kiln::detail::autodiff
