#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "kiln/autodiff/no_grad.hpp"
#include "kiln/core/fwd.hpp"
#include "kiln/tensor/tensor.hpp"

namespace kiln::detail::autodiff {

class Node;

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

  const Edges& inputs() const { return inputs_; }
  /// Larger than that of every node that this one depends on.
  std::uint64_t sequence() const { return sequence_; }

  /// The gradient of each tracked input, from those of the results. All are tensors of the backend below.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): overrides move the gradients into their ops.
  virtual AnyTensors backward(AnyTensors /*gradients*/, bool /*retain*/) { return {}; }

  /// Whether the result is the input with its last two axes swapped.
  virtual bool is_transpose() const { return false; }

 private:
  Edges inputs_;
  std::uint64_t sequence_;
};

/// The handle of `Autodiff`: a tensor of the backend below, and where it came from.
struct Variable final : ops::Value {
  explicit Variable(AnyTensor below, Edge origin = {})
      : Value(below.spec()), value(std::move(below)), edge(std::move(origin)) {}

  AnyTensor value;
  Edge edge;
};

inline const Variable& variable_of(const AnyTensor& tensor) {
  return static_cast<const Variable&>(*tensor.handle());
}

/// Runs an op on `below`, and records it if an input is tracked. The inputs and the results are `Variable`s.
Handles run(Executor& below, const ops::Call& call, std::span<ops::Handle> inputs);

/// What `Tensor` and `Cell` need of a differentiable backend. The tensors' handles are `Variable`s.
struct Graph {
  static bool is_tracked(const AnyTensor& tensor) { return static_cast<bool>(variable_of(tensor).edge.node); }
  static bool is_recording() { return is_grad_enabled(); }
  static AnyTensor require_grad(const AnyTensor& tensor);
  static AnyTensor detach(const AnyTensor& tensor);

  /// `next` without its history, in the place of the leaf `previous` if that is tracked. A parameter thus
  /// keeps its key in `Gradients` across updates.
  static AnyTensor succeed(const AnyTensor& previous, const AnyTensor& next);

  /// `copy`, which has the values of `source` on another device, joined to the graph of `source`.
  static AnyTensor link_transfer(const AnyTensor& source, const AnyTensor& copy);

  /// A null `gradient` stands for 1.
  static Gradients backward(const AnyTensor& root, const AnyTensor* gradient, const BackwardOptions& options);
};

}  // namespace kiln::detail::autodiff
