#pragma once

#include <mutex>
#include <span>

#include "autodiff/rules.hpp"
#include "autodiff/saved.hpp"
#include "core/fork.hpp"

namespace kiln::detail::autodiff {

/// Where a node finds what it saved, after it has given that up.
class Lender : public RefCounted {
 public:
  virtual SavedTensors lend(std::size_t position) = 0;
};

/// The node of an op. Only its first result is differentiable, or each real one of a kernel.
class OpNode final : public Node {
 public:
  OpNode(const ops::Op& op, std::span<const ops::Handle> inputs);

  void save_results(const Handles& results, Executor& below, const Ref<Recipe>& first);
  bool saves_anything() const { return saves_.inputs != 0 || saves_.results != 0 || is_kernel(); }

  /// Gives up what the node still has saved. If there is any, backward asks `lender` for its `position`
  /// instead.
  SavedTensors give_up_saved(Ref<Lender> lender, std::size_t position);

  AnyTensors backward(Step& step) override;
  bool is_transpose() const override;

 private:
  bool is_kernel() const { return std::holds_alternative<ops::Kernel>(op_); }
  SavedTensors take_saved(bool retain);

  ops::Op op_;
  SmallVector<TensorSpec, 2> input_specs_;
  Saves saves_;
  /// Threads may run backward through one graph at once.
  Mutex mutex_;
  SavedTensors saved_;
  Ref<Lender> lender_;
  std::size_t position_ = 0;
};

}  // namespace kiln::detail::autodiff
