#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "kiln/autodiff/checkpointing.hpp"
#include "kiln/autodiff/no_grad.hpp"
#include "kiln/core/fwd.hpp"
#include "kiln/tensor/tensor.hpp"

namespace kiln::detail::autodiff {

class Leaf;
class MarkedLeaf;
class Node;
struct Step;

/// Advances with each new node and each backward pass, on any thread.
inline constinit std::atomic<std::uint64_t> graph_clock{0};

/// Where a tensor came from: one of a node's results. No node means that it is not tracked.
struct Edge {
  Ref<Node> node;
  std::size_t result = 0;
};

/// A step of a computation that gradients can flow back through. Tensors own their nodes and nodes own their
/// inputs' nodes, so a graph lives exactly as long as something could still differentiate it.
class Node : public RefCounted {
 public:
  using Edges = SmallVector<Edge, 2>;

  /// A node without inputs is a leaf.
  explicit Node(Edges inputs = {});
  ~Node() override;

  const Edges& inputs() const { return has_inputs_.load(std::memory_order_acquire) ? inputs_ : no_inputs(); }
  /// The node's creation time, which is larger than that of every node it depends on.
  std::uint64_t sequence() const { return sequence_; }

  /// Makes backward return the gradients of this node's results, as it does a leaf's.
  void retain_gradients() { retains_gradients_.store(true, std::memory_order_relaxed); }
  bool retains_gradients() const { return retains_gradients_.load(std::memory_order_relaxed); }

  /// The gradient of each input that the step wants, or an undefined tensor where there is none.
  virtual AnyTensors backward(Step& /*step*/) { return {}; }

  /// Whether the result is the input with its last two axes swapped.
  virtual bool is_transpose() const { return false; }

  /// Downcasts that return null unless the node is a `Leaf`, or a distributed leaf.
  virtual Leaf* as_leaf() { return nullptr; }
  virtual const MarkedLeaf* as_marked() const { return nullptr; }

 protected:
  /// Gives a leaf an input, which must be older than the leaf. Other threads may be reading the graph.
  void set_input(Edge input);

 private:
  static const Edges& no_inputs();

  std::atomic<bool> retains_gradients_{false};
  std::atomic<bool> has_inputs_;
  Edges inputs_;
  std::uint64_t sequence_;
};

/// The handle of `Autodiff`: a tensor of the backend below, and where it came from.
struct Variable final : ops::Value {
  explicit Variable(AnyTensor below, Edge origin = {})
      : Value(below.spec()), value(std::move(below)), edge(std::move(origin)) {}

  AnyTensor value;
  Edge edge;
  /// A `Recipe` if nodes are to compute the value again rather than save it.
  Ref<RefCounted> recipe;
  /// A `Mark` if leaves made from this value are distributed.
  Ref<RefCounted> mark;
  /// The `graph_clock` when the value was computed.
  std::uint64_t time = graph_clock.load(std::memory_order_relaxed);
  /// The value's slot in the tape of the `checkpoint` that computed it.
  struct {
    std::uint64_t tape = 0;
    std::size_t slot = 0;
  } taped;
};

inline const Variable& variable_of(const AnyTensor& tensor) {
  return static_cast<const Variable&>(*tensor.handle());
}

/// A tensor of the differentiable executor `top`, around one of the backend below.
inline AnyTensor make_variable(Executor& top, AnyTensor below, Edge origin = {}) {
  return {Ref<Variable>::make(std::move(below), std::move(origin)), top};
}

/// Runs an op on `below`, and records it if an input is tracked. The inputs and the results are `Variable`s.
Handles run(Executor& below, const ops::Call& call, std::span<ops::Handle> inputs, Strategy strategy);

/// What `Tensor` and `Cell` need of a differentiable backend. The tensors' handles are `Variable`s.
struct Graph {
  static bool is_tracked(const AnyTensor& tensor) {
    return tensor.is_encoded() ? has_tracked_part(tensor) : static_cast<bool>(variable_of(tensor).edge.node);
  }
  static bool has_tracked_part(const AnyTensor& encoded);
  static bool is_recording() { return is_grad_enabled(); }
  static AnyTensor require_grad(const AnyTensor& tensor);
  static void retain_grad(const AnyTensor& tensor);
  static AnyTensor detach(const AnyTensor& tensor);
  /// What an op that returns its input gives under `NoGrad`.
  static AnyTensor unrecorded(const AnyTensor& tensor);
  /// The same values as a leaf of their own, for a cell.
  static AnyTensor new_leaf(const AnyTensor& tensor);
  /// The same tensor without its `Mark`, so that leaves made from it are not distributed.
  static AnyTensor unmarked(const AnyTensor& tensor);

  /// `next` without its history, in the place of the leaf `previous` if that is tracked. A parameter thus
  /// keeps its key in `Gradients` across updates. An encoded `next` is never tracked.
  static AnyTensor succeed(const AnyTensor& previous, const AnyTensor& next);

  /// `source` on another differentiable executor, joined to its graph.
  static AnyTensor transfer(const AnyTensor& source, Executor& target);

  /// A null `gradient` stands for 1.
  static Gradients backward(const AnyTensor& root, const AnyTensor* gradient, const BackwardOptions& options);
};

}  // namespace kiln::detail::autodiff
