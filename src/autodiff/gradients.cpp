#include "kiln/autodiff/gradients.hpp"

#include "core/fail.hpp"

namespace kiln {

using detail::AnyTensor;
using detail::autodiff::Edge;
using detail::autodiff::variable_of;

AnyTensor Gradients::find(const AnyTensor& key) const {
  const Edge& edge = variable_of(key).edge;
  for (auto [next, end] = entries_.equal_range(edge.node.get()); next != end; ++next) {
    const Entry& entry = next->second;
    if (entry.key.result == edge.result) return make_variable(key.executor(), entry.gradient, entry.history);
  }
  return {};
}

AnyTensor Gradients::at(const AnyTensor& key) const {
  if (AnyTensor gradient = find(key); gradient.defined()) return gradient;
  const Ref<detail::autodiff::Node>& node = variable_of(key).edge.node;
  const char* reason = "the result does not depend on it";
  if (!node) {
    reason = "it is not tracked; see require_grad()";
  } else if (is_selection_) {
    reason = "it is not among backward's inputs, or the result does not depend on it";
  } else if (!node->inputs().empty() && !node->retains_gradients()) {
    reason = "it is not a leaf; see retain_grad()";
  }
  detail::fail("Gradients: there is no gradient for the tensor of shape {}: {}", key.shape(), reason);
}

}  // namespace kiln
