#pragma once

#include <optional>
#include <vector>

#include "kiln/optim/optimizer.hpp"
#include "optim/audit.hpp"

namespace kiln::detail {

/// What schedulers, checkpoints and the trainer need of an optimizer.
struct OptimizerAccess {
  /// The parameters of all groups, in order.
  static std::vector<AnyCell> parameters(optim::Optimizer& optimizer) {
    Audit(optimizer).follow_modules();
    std::vector<AnyCell> cells;
    for (const auto& group : optimizer.groups_) {
      for (const auto& slot : group.slots) cells.push_back(slot.parameter);
    }
    return cells;
  }

  static bool has_any_gradient(const optim::Optimizer& optimizer, const Gradients& gradients) {
    for (const auto& group : optimizer.groups_) {
      for (const auto& slot : group.slots) {
        if (GradientsAccess::find_unwidened(gradients, slot.parameter.value()).defined()) return true;
      }
    }
    return false;
  }

  static const optim::Description& description(const optim::Optimizer& optimizer, std::size_t group) {
    return optimizer.group_at(group).about;
  }

  /// The rate before a schedule's factor. Empty if no `Scheduler` has set the present rate.
  static std::optional<double> base_lr(const optim::Optimizer& optimizer, std::size_t group) {
    return optimizer.groups_.at(group).base_lr;
  }

  static void schedule_lr(optim::Optimizer& optimizer, std::size_t group, double base_lr, double factor) {
    optimizer.set_lr(base_lr * factor, group);
    optimizer.groups_[group].base_lr = base_lr;
  }
};

}  // namespace kiln::detail
