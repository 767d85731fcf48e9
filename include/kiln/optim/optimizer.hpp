#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "kiln/autodiff/gradients.hpp"
#include "kiln/optim/rule.hpp"
#include "kiln/tensor/cell.hpp"
#include "kiln/tensor/saved_state.hpp"
#include "kiln/tensor/setting.hpp"

namespace kiln {
namespace detail {
class Audit;
class Membership;
struct OptimizerAccess;
struct RuleFormulas;
}  // namespace detail

namespace optim {

/// The base of all optimizers. A step applies each group's rule to each of its parameters. The state and the
/// rates are cells; the state of half-precision parameters is f32, and it follows a parameter to another
/// device or dtype. `RuleOptimizer` makes one from a rule of your own.
class Optimizer : public detail::Resumable {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  Optimizer(Optimizer&& other) noexcept;
  Optimizer& operator=(Optimizer&& other) noexcept;
  virtual ~Optimizer();

  /// Updates each parameter that has a gradient, and leaves the others and their state alone. If a gradient
  /// has failed, as after a bad label, the step changes nothing, and the next read or `sync` throws.
  ///
  /// If a module has replaced a parameter, the new one is trained instead. It is an `Error` if a gradient
  /// meant for the module would be dropped: the gradient of a lasting copy, of a layer that was added later
  /// or is not listed, or of int8 weights that were not frozen.
  void step(const Gradients& gradients);

  /// The parameters given to the constructor are group 0.
  std::size_t group_count() const { return groups_.size(); }

  double lr(std::size_t group = 0) const;
  /// Sets the learning rate of every group, or of one group.
  void set_lr(double lr);
  void set_lr(double lr, std::size_t group);

 private:
  template <class Rule, class B>
  friend class RuleOptimizer;
  friend class detail::Audit;
  friend struct detail::OptimizerAccess;

  Optimizer();

  void add_group(const std::vector<detail::AnyCell>& parameters, std::shared_ptr<detail::AnyRule> rule,
                 double lr);
  std::map<std::string, detail::AnyCell> state_of(const detail::AnyCell& parameter) const;

  struct Slot {
    detail::AnyCell parameter;
    std::vector<detail::AnyCell> state;
    std::shared_ptr<detail::Membership> membership;
  };

  struct Group {
    std::shared_ptr<detail::AnyRule> rule;
    Description about;
    double lr;
    std::vector<Slot> slots = {};
    /// The learning rate for each device and precision.
    std::vector<detail::AnyCell> rates = {};
    /// The learning rate before a `Scheduler`'s factor. Empty if the rate was last set directly.
    std::optional<double> base_lr = {};
    /// They have the options of `rule` built in.
    std::shared_ptr<detail::RuleFormulas> formulas = {};

    /// `number` names the parameter in errors.
    Slot make_slot(const detail::AnyCell& cell, std::size_t number);
    detail::AnyCell rate_for(const detail::AnyTensor& parameter);
    void set_lr(double next);
  };

  const Group& group_at(std::size_t group) const;
  /// Throws if the rule's options are invalid.
  static Description describe(detail::AnyRule& rule);

  std::string_view kind() const override { return "optimizer"; }
  detail::SavedState save() const override;
  detail::Commit prepare_load(const detail::SavedState& state) override;

  void reserve_memory(const std::vector<detail::AnyTensor>& gradients) const;

  std::vector<Group> groups_;
  /// Counts changes of groups and options, so that a captured step, which bakes them in, records again.
  detail::Setting revision_;
  /// A reading of `autodiff::graph_clock`.
  std::uint64_t creation_time_ = detail::autodiff::graph_clock.load(std::memory_order_relaxed);
  /// The creation times of parameters that an `Audit` has already found to be unrelated to this optimizer.
  std::unordered_set<std::uint64_t> strangers_;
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

namespace optim {

/// An optimizer that is made from a rule, which is a struct of options with two functions:
///
///     void describe(Description& about);    // Its name, options and moments.
///     void update(Update<B>& u) const;      // One parameter's step, in tensor ops.
template <class Rule, class B = Default>
class RuleOptimizer : public Optimizer {
 public:
  RuleOptimizer(const std::vector<Cell<B>>& parameters, double lr, Rule rule = {})
      : defaults_(std::move(rule)), default_lr_(lr) {
    add_param_group(parameters);
  }

  /// Adds parameters whose options are the constructor's, after `change` has edited them:
  ///
  ///     optimizer.add_param_group(biases, [](auto& options) { options.weight_decay = 0; });
  void add_param_group(const std::vector<Cell<B>>& parameters,
                       const std::function<void(Rule&)>& change = {}) {
    Rule rule = defaults_;
    if constexpr (has_lr) rule.lr = default_lr_;
    if (change) change(rule);
    double rate = default_lr_;
    if constexpr (has_lr) rate = rule.lr;
    add_group(detail::erase_cells(parameters), std::make_shared<Erased>(std::move(rule)), rate);
  }

  Rule options(std::size_t group = 0) const {
    Rule rule = static_cast<const Erased&>(*group_at(group).rule).rule;
    if constexpr (has_lr) rule.lr = lr(group);
    return rule;
  }

  /// A parameter's state under PyTorch's names, such as "exp_avg" and "step". Set the moments to match a
  /// parameter whose shape has changed.
  std::map<std::string, Cell<B>> state(const Cell<B>& parameter) const {
    std::map<std::string, Cell<B>> cells;
    for (const auto& [name, cell] : state_of(detail::CellAccess::any(parameter)))
      cells.emplace(name, detail::CellAccess::typed<B>(cell));
    return cells;
  }

 private:
  using Erased = detail::RuleFor<Rule, B>;
  static constexpr bool has_lr = requires(Rule& rule) { rule.lr; };

  Rule defaults_;
  double default_lr_;
};

}  // namespace optim
}  // namespace kiln
