#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "autodiff/leaf.hpp"
#include "autodiff/selection.hpp"
#include "kiln/autodiff/gradients.hpp"

// The interface between backward and distributed (data-parallel) leaves.
namespace kiln::detail::autodiff {

/// Reduces the gradients of distributed leaves across ranks.
class Reducer {
 public:
  /// The reduction of one backward pass.
  class Round {
   public:
    virtual ~Round() = default;
    /// Takes the complete gradient of the round's next leaf, which is undefined if the leaf received none.
    virtual void take(AnyTensor gradient) = 0;
    /// Stores in `gradients` the reduced gradient of each leaf for which any rank had one.
    virtual void finish(Gradients& gradients) = 0;
  };

  virtual ~Reducer() = default;

  /// From now on `leaf` receives the gradient for its id, even in a pass that does not reach it.
  virtual void enroll(const Ref<MarkedLeaf>& leaf) = 0;

  /// The leaves are in the order in which their gradients will be taken. Null if there are no other ranks.
  virtual std::unique_ptr<Round> begin(std::span<const Ref<MarkedLeaf>> leaves) = 0;
};

/// Marks a `Variable` as distributed, and names its reducer and its id across ranks.
struct Mark final : RefCounted {
  Mark(std::shared_ptr<Reducer> owner, std::string name, bool is_mean);

  const std::shared_ptr<Reducer> reducer;
  const std::string id;
  const bool averages;
};

inline const Mark* mark_of(const AnyTensor& tensor) {
  const auto* const variable = dynamic_cast<const Variable*>(tensor.stored().get());
  return variable != nullptr ? static_cast<const Mark*>(variable->mark.get()) : nullptr;
}

class MarkedLeaf final : public Leaf {
 public:
  MarkedLeaf(const Mark& mark, const AnyTensor& tensor);

  const MarkedLeaf* as_marked() const override { return this; }

  /// Weak, since the reducer owns its leaves.
  const std::weak_ptr<Reducer> reducer;
  const std::string id;
  const bool averages;
  const TensorSpec spec;
  /// The leaf's `Autodiff` executor.
  Executor& executor;
};

/// The distributed leaves that a pass will reach.
struct MarkedLeaves {
  /// Throws for a leaf that the pass could not reduce. A null `selection` means all leaves.
  static MarkedLeaves behind(const AnyTensor& root, const Selection* selection);

  /// Null if there are no distributed leaves.
  std::shared_ptr<Reducer> reducer;
  /// In the order in which their gradients are complete.
  std::vector<Ref<MarkedLeaf>> leaves;
  /// For each leaf, the sequence number of the last node that adds to its gradient.
  std::vector<std::uint64_t> last_consumers;
};

}  // namespace kiln::detail::autodiff
