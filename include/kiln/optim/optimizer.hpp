#pragma once

#include <string_view>
#include <vector>

#include "kiln/autodiff/gradients.hpp"
#include "kiln/tensor/cell.hpp"

namespace kiln {
namespace optim {

/// The base of all optimizers. A step is, for each parameter, one update op over its gradient, the learning
/// rate and its state. The state and the rate are cells.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  /// Updates each parameter that has a gradient, and leaves the others and their state alone. If a gradient
  /// is known to have failed, as when memory ran out, it changes nothing, and the next read or `sync` throws.
  void step(const Gradients& gradients);

  /// The learning rate.
  double lr() const { return lr_; }
  void set_lr(double lr);

 protected:
  /// `moments` is the number of state tensors of a parameter's shape. If there are any, a step count follows
  /// them.
  Optimizer(std::string_view name, const std::vector<detail::AnyCell>& parameters, ops::Op update,
            int moments, double lr);
  ~Optimizer() = default;

 private:
  struct Slot {
    detail::AnyCell parameter;
    detail::AnyCell rate;
    std::vector<detail::AnyCell> state;
  };

  /// The learning rate's cell for a parameter's device and precision.
  detail::AnyCell rate_for(const detail::AnyTensor& parameter);
  void secure_memory(const std::vector<detail::AnyTensor>& gradients) const;
  void update(const Slot& slot, detail::AnyTensor gradient) const;

  std::string_view name_;
  ops::Op update_;
  double lr_;
  std::vector<detail::AnyCell> rates_;
  std::vector<Slot> slots_;
};

}  // namespace optim

namespace detail {

template <Differentiable B>
std::vector<AnyCell> erase_cells(const std::vector<Cell<B>>& cells) {
  std::vector<AnyCell> erased;
  erased.reserve(cells.size());
  for (const Cell<B>& cell : cells) erased.push_back(CellAccess::any(cell));
  return erased;
}

}  // namespace detail
}  // namespace kiln
