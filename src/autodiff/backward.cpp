#include <map>
#include <utility>

#include "core/fail.hpp"
#include "kiln/autodiff/gradients.hpp"
#include "ops/operators.hpp"

namespace kiln::detail::autodiff {
namespace {

/// The nodes that have received a gradient and not passed it on. The newest has no consumer left among them,
/// so taking nodes newest first needs no count of dependencies.
class Frontier {
 public:
  struct Entry {
    Ref<Node> node;
    /// For each of the node's results, the sum so far.
    AnyTensors gradients;
  };

  bool empty() const { return entries_.empty(); }

  void add(const Edge& edge, AnyTensor gradient) {
    Entry& entry = entries_[edge.node->sequence()];
    entry.node = edge.node;
    if (entry.gradients.size() <= edge.result) entry.gradients.resize(edge.result + 1);
    AnyTensor& total = entry.gradients[edge.result];
    if (total.defined() && total.spec() != gradient.spec()) {
      fail("backward: a parameter was used both as {} {} and as {} {}", total.dtype(), total.shape(),
           gradient.dtype(), gradient.shape());
    }
    total = total.defined() ? std::move(total) + std::move(gradient) : std::move(gradient);
  }

  Entry take_newest() { return std::move(entries_.extract(std::prev(entries_.end())).mapped()); }

 private:
  std::map<std::uint64_t, Entry> entries_;
};

AnyTensor first_gradient(const AnyTensor& root, const AnyTensor* gradient) {
  if (gradient == nullptr) {
    if (root.shape().numel() != 1) {
      fail("backward: expected a tensor with one element, got shape {}; reduce it, or pass its gradient",
           root.shape());
    }
    return full(variable_of(root).value.executor(), root.spec(), 1);
  }
  if (gradient->shape() != root.shape() || &gradient->executor() != &root.executor()) {
    fail("backward: expected a gradient of shape {} on {}, got {} on {}", root.shape(),
         root.executor().name(), gradient->shape(), gradient->executor().name());
  }
  return cast(variable_of(*gradient).value, root.dtype());
}

}  // namespace

Gradients Graph::backward(const AnyTensor& root, const AnyTensor* gradient, const BackwardOptions& options) {
  if (!is_tracked(root)) {
    fail(
        "backward: the tensor is not tracked: no input came from require_grad() or a parameter, or NoGrad "
        "was in force");
  }
  Frontier frontier;
  frontier.add(variable_of(root).edge, first_gradient(root, gradient));

  Gradients result;
  while (!frontier.empty()) {
    auto [node, gradients] = frontier.take_newest();
    const Node::Edges& inputs = node->inputs();
    if (inputs.empty()) {
      GradientsAccess::insert(result, node, std::move(gradients[0]));
      continue;
    }
    AnyTensors passed = node->backward(std::move(gradients), options.retain_graph);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].node) frontier.add(inputs[i], std::move(passed[i]));
    }
  }
  return result;
}

}  // namespace kiln::detail::autodiff
