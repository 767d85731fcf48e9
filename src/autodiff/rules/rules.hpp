#pragma once

#include <cstddef>
#include <span>

#include "kiln/autodiff/graph.hpp"
#include "ops/composite/primitive.hpp"

namespace kiln::detail::autodiff {

/// Which of an op's first inputs and results its gradient rule reads, as bit masks.
struct Saves {
  unsigned inputs = 0;
  unsigned results = 0;

  Saves& operator|=(Saves other) {
    inputs |= other.inputs;
    results |= other.results;
    return *this;
  }
};

constexpr unsigned bit(std::size_t position) { return 1U << position; }

/// What a gradient rule can see. The tensors are of the backend below, or tracked ones under `create_graph`,
/// so a rule that uses only ops with rules can be differentiated again.
struct RuleContext {
  /// The gradient of the op's first result.
  const AnyTensor& gradient;
  /// An input or result is undefined unless the rule's `Saves` names it.
  std::span<const AnyTensor> inputs;
  std::span<const AnyTensor> results;
  std::span<const TensorSpec> input_specs;
  /// Empty outside the graph of `Autodiff`.
  std::span<const Edge> input_edges;
  /// Whether the tensors are tracked, as under `create_graph`.
  bool is_recorded;
  /// A cache for a rule that computes the gradients of several inputs at once.
  mutable AnyTensors found = {};
};

/// What `gradient_of` will read for `input`. Throws if the op has no rule, so that a gradient is never lost
/// silently.
Saves saves_for(const ops::Op& op, std::size_t input);

/// The gradient of an op's `input`, of that input's shape and dtype. Undefined if it has none.
AnyTensor gradient_of(const ops::Op& op, const RuleContext& context, std::size_t input);

/// Whether each floating result of the op is differentiable, and not only the first. One call of
/// `joint_gradients` then gives the gradients of all inputs. Such ops are users' kernels and primitives.
bool has_joint_rule(const ops::Op& op);
AnyTensors joint_gradients(const ops::Op& op, const PrimitiveGradient& given);

[[noreturn]] void refuse(const ops::Op& op);

}  // namespace kiln::detail::autodiff
