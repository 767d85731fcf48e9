#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "autodiff/leaf.hpp"
#include "autodiff/selection.hpp"
#include "kiln/autodiff/gradients.hpp"

// Distributed leaves, as far as backward knows them.
namespace kiln::detail::autodiff {

/// Combines the gradients of such leaves with those of the other ranks.
class Reducer {
 public:
  /// Its part in one backward pass.
  class Round {
   public:
    virtual ~Round() = default;
    /// Takes the whole gradient of the next of the round's leaves, which is undefined if none has arrived.
    virtual void take(AnyTensor gradient) = 0;
    /// Enters the gradient of each leaf that any rank had.
    virtual void finish(Gradients& gradients) = 0;
  };

  virtual ~Reducer() = default;

  /// From now on this leaf receives the gradient for its id, also in a pass that does not reach it.
  virtual void enroll(const Ref<MarkedLeaf>& leaf) = 0;

  /// The leaves are in the order in which their gradients will be taken. Null if there are no other ranks.
  virtual std::unique_ptr<Round> begin(std::span<const Ref<MarkedLeaf>> leaves) = 0;
};

/// What a `Variable` carries.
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

  /// Weak, since it keeps its leaves.
  const std::weak_ptr<Reducer> reducer;
  const std::string id;
  const bool averages;
  const TensorSpec spec;
  /// The differentiable one.
  Executor& executor;
};

/// The distributed leaves that a pass will reach.
struct MarkedLeaves {
  /// Refuses a leaf that the pass could not reduce. A null `selection` stands for all.
  static MarkedLeaves behind(const AnyTensor& root, const Selection* selection);

  /// Null if there are none.
  std::shared_ptr<Reducer> reducer;
  /// In the order in which their gradients are complete.
  std::vector<Ref<MarkedLeaf>> leaves;
  /// For each, the sequence number of the last node that adds to its gradient.
  std::vector<std::uint64_t> last_consumers;
};

}  // namespace kiln::detail::autodiff
