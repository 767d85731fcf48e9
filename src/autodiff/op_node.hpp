#pragma once

#include <span>

#include "autodiff/rules/rules.hpp"
#include "autodiff/saved.hpp"
#include "core/fork.hpp"

namespace kiln::detail::autodiff {

/// Supplies the saved tensors that a node has given up, by recomputing them.
class Recomputer : public RefCounted {
 public:
  virtual SavedTensors recompute(std::size_t position) = 0;
};

/// The node of an op. Only its first result is differentiable, unless the op `has_joint_rule`.
class OpNode final : public Node {
 public:
  OpNode(const ops::Call& call, std::span<const ops::Handle> inputs);

  void save_results(const Handles& results, Executor& below, const Ref<Recipe>& first);
  Saves saves() const { return saves_; }
  bool saves_anything() const { return saves_.inputs != 0 || saves_.results != 0 || is_kernel(); }

  /// Moves the saved tensors out. If there were any, backward gets them from `recomputer` at `position`.
  SavedTensors give_up_saved(Ref<Recomputer> recomputer, std::size_t position);

  AnyTensors backward(Step& step) override;
  bool is_transpose() const override;

 private:
  bool is_kernel() const { return std::holds_alternative<ops::Kernel>(op_); }
  SavedTensors take_saved(bool retain);
  AnyTensors backward_jointly(SavedTensors& saved, Step& step) const;

  ops::Op op_;
  SmallVector<TensorSpec, 2> input_specs_;
  Saves saves_;
  std::size_t result_count_;
  /// Threads may run backward through one graph at once.
  Mutex mutex_;
  SavedTensors saved_;
  Ref<Recomputer> recomputer_;
  std::size_t position_ = 0;
};

}  // namespace kiln::detail::autodiff
