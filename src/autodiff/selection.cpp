#include "autodiff/selection.hpp"

#include <algorithm>
#include <limits>
#include <map>

#include "core/fail.hpp"
#include "ops/complex.hpp"

namespace kiln::detail::autodiff {

std::vector<const Node*> ancestry(const Node& root, std::uint64_t oldest) {
  std::vector<const Node*> nodes;
  std::map<std::uint64_t, const Node*, std::greater<>> waiting{{root.sequence(), &root}};
  while (!waiting.empty()) {
    const Node* const node = nodes.emplace_back(waiting.extract(waiting.begin()).mapped());
    for (const Edge& input : node->inputs()) {
      if (input.node && input.node->sequence() >= oldest)
        waiting.emplace(input.node->sequence(), input.node.get());
    }
  }
  return nodes;
}

Selection::Selection(const Edge& root, std::span<const GradientKey> keys) {
  if (keys.empty()) fail("backward: the list of inputs is empty; leave it out to get every leaf's gradient");
  std::uint64_t oldest = std::numeric_limits<std::uint64_t>::max();
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const RealParts parts({&keys[i].tensor, 1});
    for (const AnyTensor& part : parts.tensors) {
      const Edge& edge = variable_of(part).edge;
      if (!edge.node) fail("backward: input {} is not tracked; see require_grad()", i);
      named_.emplace(edge.node.get(), edge.result);
      needed_.insert(edge.node.get());
      oldest = std::min(oldest, edge.node->sequence());
    }
  }
  for (std::vector<const Node*> nodes = ancestry(*root.node, oldest); !nodes.empty(); nodes.pop_back()) {
    if (passes_through(*nodes.back())) needed_.insert(nodes.back());
  }
}

bool Selection::passes_through(const Node& node) const {
  return std::ranges::any_of(node.inputs(),
                             [&](const Edge& input) { return input.node && needs(*input.node); });
}

}  // namespace kiln::detail::autodiff
