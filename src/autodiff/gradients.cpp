#include "kiln/autodiff/gradients.hpp"

#include "core/fail.hpp"

namespace kiln {

using detail::AnyTensor;
using detail::autodiff::Variable;

AnyTensor Gradients::find(const AnyTensor& leaf) const {
  const auto entry = entries_.find(detail::autodiff::variable_of(leaf).edge.node.get());
  if (entry == entries_.end()) return {};
  return {Ref<Variable>::make(entry->second.gradient), leaf.executor()};
}

AnyTensor Gradients::at(const AnyTensor& leaf) const {
  if (AnyTensor gradient = find(leaf); gradient.defined()) return gradient;
  const Ref<detail::autodiff::Node>& node = detail::autodiff::variable_of(leaf).edge.node;
  const char* reason = "it is not tracked; see require_grad()";
  if (node) reason = node->inputs().empty() ? "the result does not depend on it" : "it is not a leaf";
  detail::fail("Gradients: there is no gradient for the tensor of shape {}: {}", leaf.shape(), reason);
}

}  // namespace kiln
