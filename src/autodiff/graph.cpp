#include "kiln/autodiff/graph.hpp"

#include <algorithm>
#include <atomic>

#include "autodiff/leaf.hpp"
#include "autodiff/marks.hpp"
#include "autodiff/modes.hpp"
#include "autodiff/step.hpp"
#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "kiln/core/immortal.hpp"
#include "ops/complex.hpp"

namespace kiln::detail::autodiff {
namespace {

using Orphans = SmallVector<Ref<Node>, 8>;

/// The nodes left to destroy, owned by the outermost `~Node` on this thread.
constinit thread_local Orphans* orphans = nullptr;

using MarkRef = Ref<RefCounted>;

AnyTensor with_edge(const AnyTensor& tensor, Edge edge, MarkRef mark) {
  auto variable = Ref<Variable>::make(variable_of(tensor).value, std::move(edge));
  variable->mark = std::move(mark);
  variable->time = variable_of(tensor).time;
  variable->taped = variable_of(tensor).taped;
  return {std::move(variable), tensor.executor()};
}

/// Attaches `tensor` to `leaf`, or to a new leaf if that is null.
AnyTensor as_leaf(std::string_view op, const AnyTensor& tensor, Ref<Node> leaf, MarkRef mark) {
  if (!is_floating(tensor.dtype()))
    fail("{}: only floating tensors have gradients, got {}", op, tensor.dtype());
  if (!leaf && mark) {
    const Mark& known = static_cast<const Mark&>(*mark);
    const auto marked = Ref<MarkedLeaf>::make(known, tensor);
    known.reducer->enroll(marked);
    leaf = marked;
  }
  if (!leaf) leaf = Ref<Leaf>::make();
  return with_edge(tensor, {std::move(leaf)}, std::move(mark));
}

}  // namespace

Node::Node(Edges inputs)
    : has_inputs_(!inputs.empty()),
      inputs_(std::move(inputs)),
      sequence_(graph_clock.fetch_add(1, std::memory_order_relaxed)) {}

const Node::Edges& Node::no_inputs() {
  static Immortal<Edges> none;
  return *none;
}

void Node::set_input(Edge input) {
  inputs_.push_back(std::move(input));
  has_inputs_.store(true, std::memory_order_release);
}

AnyTensors Leaf::backward(Step& step) {
  return step.wanted.empty() ? AnyTensors() : std::move(step.gradients);
}

// A chain can be far longer than the stack is deep, so a node leaves its inputs to the outermost destructor.
// That also covers the nodes that a custom rule or a checkpointed function has captured.
Node::~Node() {
  Orphans own;
  const ScopedValue outermost(orphans, orphans != nullptr ? orphans : &own);
  for (Edge& edge : inputs_) {
    if (edge.node) orphans->push_back(std::move(edge.node));
  }
  while (!own.empty()) {
    const Ref<Node> last = std::move(own.back());
    own.pop_back();
  }
}

bool Graph::has_tracked_part(const AnyTensor& encoded) {
  return Encoded::of(encoded).has_derivative() ||
         std::ranges::any_of(Encoded::of(encoded).parts(), is_tracked);
}

AnyTensor Graph::require_grad(const AnyTensor& tensor) {
  if (is_tracked(tensor)) return tensor;
  if (is_complex(tensor.dtype())) return Encoded::of(tensor).with_each_part(require_grad);
  return as_leaf("require_grad", tensor, {}, variable_of(tensor).mark);
}

void Graph::retain_grad(const AnyTensor& tensor) {
  if (!is_tracked(tensor)) fail("retain_grad: the tensor is not tracked; see require_grad()");
  const RealParts parts({&tensor, 1});
  for (const AnyTensor& part : parts.tensors) {
    if (is_tracked(part)) variable_of(part).edge.node->retain_gradients();
  }
}

AnyTensor Graph::detach(const AnyTensor& tensor) {
  if (!is_tracked(tensor)) return tensor;
  if (!tensor.is_encoded()) return with_edge(tensor, {}, variable_of(tensor).mark);
  const Encoded& encoded = Encoded::of(tensor);
  return encoded.has_derivative() ? detach(encoded.parts()[0]) : encoded.with_each_part(detach);
}

AnyTensor Graph::unrecorded(const AnyTensor& tensor) {
  return transforms_enabled && tensor.is_encoded() ? tensor : detach(tensor);
}

AnyTensor Graph::new_leaf(const AnyTensor& tensor) {
  if (is_complex(tensor.dtype()))
    fail(
        "a parameter cannot be complex; make it real with a last axis of 2, and call view_as_complex on its "
        "value");
  return require_grad(detach(tensor));
}

AnyTensor Graph::unmarked(const AnyTensor& tensor) {
  return mark_of(tensor) != nullptr ? with_edge(tensor, variable_of(tensor).edge, {}) : tensor;
}

AnyTensor Graph::succeed(const AnyTensor& previous, const AnyTensor& next) {
  const bool is_leaf = previous.is_encoded() ? Encoded::of(previous).stands_for_leaf() : is_tracked(previous);
  const MarkRef mark = previous.is_encoded() ? MarkRef() : variable_of(previous).mark;
  if (is_complex(next.dtype())) return is_leaf ? new_leaf(next) : detach(next);
  if (next.is_encoded()) {
    if (mark)
      fail("set: the distributed leaf '{}' cannot be quantized; quantize a copy", mark_of(previous)->id);
    return Encoded::of(next).marked(is_leaf);
  }
  if (!is_leaf) return is_tracked(next) || variable_of(next).mark != mark ? with_edge(next, {}, mark) : next;
  // Gradients from before a move to another device are of no use there, so a move makes a new leaf. A
  // distributed leaf is also tied to its shape and dtype.
  const bool is_new = previous.is_encoded() || &previous.executor() != &next.executor() ||
                      (mark && previous.spec() != next.spec());
  return as_leaf("set", next, is_new ? Ref<Node>() : variable_of(previous).edge.node, mark);
}

}  // namespace kiln::detail::autodiff
