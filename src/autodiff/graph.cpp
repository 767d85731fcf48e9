#include "kiln/autodiff/graph.hpp"

#include <atomic>

#include "core/fail.hpp"
#include "kiln/autodiff/no_grad.hpp"

namespace kiln::detail::autodiff {
namespace {

std::atomic<std::uint64_t> next_sequence{0};

class TransferNode final : public Node {
 public:
  TransferNode(const Edge& input, Executor& source) : Node({input}), source_(source) {}

  AnyTensors backward(AnyTensors gradients, bool /*retain*/) override {
    return AnyTensors::of(copy_through_host(gradients[0], source_));
  }

 private:
  Executor& source_;
};

AnyTensor with_edge(const AnyTensor& tensor, Edge edge) {
  return {Ref<Variable>::make(variable_of(tensor).value, std::move(edge)), tensor.executor()};
}

AnyTensor as_leaf(std::string_view op, const AnyTensor& tensor, Ref<Node> leaf) {
  if (!is_floating(tensor.dtype()))
    fail("{}: only floating tensors have gradients, got {}", op, tensor.dtype());
  return with_edge(tensor, {std::move(leaf)});
}

}  // namespace

Node::Node(Edges inputs)
    : inputs_(std::move(inputs)), sequence_(next_sequence.fetch_add(1, std::memory_order_relaxed)) {}

// Takes the graph apart with a list of its own, since a chain can be far longer than the stack is deep.
Node::~Node() {
  SmallVector<Ref<Node>, 8> orphans;
  const auto disown = [&](Node& node) {
    for (Edge& edge : node.inputs_) {
      if (edge.node) orphans.push_back(std::move(edge.node));
    }
  };
  disown(*this);
  while (!orphans.empty()) {
    const Ref<Node> node = std::move(orphans.back());
    orphans.pop_back();
    if (node.unique()) disown(*node);
  }
}

AnyTensor Graph::require_grad(const AnyTensor& tensor) {
  return is_tracked(tensor) ? tensor : as_leaf("require_grad", tensor, Ref<Node>::make());
}

AnyTensor Graph::detach(const AnyTensor& tensor) {
  return is_tracked(tensor) ? with_edge(tensor, {}) : tensor;
}

AnyTensor Graph::succeed(const AnyTensor& previous, const AnyTensor& next) {
  if (!is_tracked(previous)) return detach(next);
  // Gradients from before a move to another device are of no use there, so the leaf is a new one.
  const bool moves = &previous.executor() != &next.executor();
  return as_leaf("set", next, moves ? Ref<Node>::make() : variable_of(previous).edge.node);
}

AnyTensor Graph::link_transfer(const AnyTensor& source, const AnyTensor& copy) {
  if (!is_tracked(source) || !is_grad_enabled()) return copy;
  const Variable& variable = variable_of(source);
  return with_edge(copy, {Ref<TransferNode>::make(variable.edge, variable.value.executor())});
}

}  // namespace kiln::detail::autodiff
