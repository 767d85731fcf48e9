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
#include "kiln/optim/options.hpp"
#include "kiln/tensor/cell.hpp"
#include "kiln/tensor/saved_state.hpp"
#include "kiln/tensor/setting.hpp"

namespace kiln {
namespace detail {
class Audit;
class Membership;
struct OptimizerAccess;
}  // namespace detail

namespace optim {

/// The base of all optimizers. A step is, for each parameter, one update op over its gradient, the learning
/// rate and its state. The state and the rates are cells; the state of half-precision parameters is f32, and
/// it follows a parameter to another device or dtype. Only Kiln's optimizers derive from it: one of your own
/// sets the parameters' cells itself.
class Optimizer : public detail::Resumable {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  /// Updates each parameter that has a gradient, and leaves the others and their state alone. If a gradient
  /// has failed, as after a bad label, it changes nothing, and the next read or `sync` throws.
  ///
  /// A parameter that its module has replaced gives its place to the new one. It is an `Error` if a gradient
  /// that was meant for the module would be dropped: that of a lasting copy, of a layer that was added later
  /// or is not listed, or of int8 weights that were not frozen.
  void step(const Gradients& gradients);

  /// The parameters given to the constructor are group 0.
  std::size_t group_count() const { return groups_.size(); }

  /// A group's learning rate.
  double lr(std::size_t group = 0) const;
  /// Sets that of every group, or of one.
  void set_lr(double lr);
  void set_lr(double lr, std::size_t group);

 private:
  template <class Options, class B>
  friend class TypedOptimizer;
  friend class detail::Audit;
  friend struct detail::OptimizerAccess;

  Optimizer(const std::vector<detail::AnyCell>& parameters, const detail::OptimizerOptions& options);

  void add_group(const std::vector<detail::AnyCell>& parameters, const detail::OptimizerOptions& options);
  const detail::OptimizerOptions& options_of(std::size_t group) const;
  std::map<std::string, detail::AnyCell> state_of(const detail::AnyCell& parameter) const;

  struct Slot {
    detail::AnyCell parameter;
    std::vector<detail::AnyCell> state;
    std::shared_ptr<detail::Membership> membership;
  };

  struct Group {
    detail::OptimizerOptions options;
    std::vector<Slot> slots = {};
    /// The learning rate for each device and precision.
    std::vector<detail::AnyCell> rates = {};
    /// What a `Scheduler` has multiplied by its factor. Empty if the rate was last set directly.
    std::optional<double> base_lr = {};

    /// `number` names the parameter in errors.
    Slot make_slot(const detail::AnyCell& cell, std::size_t number);
    detail::AnyCell rate_for(const detail::AnyTensor& parameter);
    void set_lr(double lr);
  };

  std::string_view kind() const override { return "optimizer"; }
  detail::SavedState save() const override;
  detail::Commit prepare_load(const detail::SavedState& state) override;

  void secure_memory(const std::vector<detail::AnyTensor>& gradients) const;

  std::vector<Group> groups_;
  /// Counts the changes of groups and options, which a captured step has built in.
  detail::Setting revision_;
  /// By the `graph_clock`.
  std::uint64_t creation_time_ = detail::autodiff::graph_clock.load(std::memory_order_relaxed);
  /// The creation times of the other parameters that an `Audit` has found to be none of its own.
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

/// What each optimizer has that depends on its types.
template <class Options, class B>
class TypedOptimizer : public Optimizer {
 public:
  /// Adds parameters whose options are the constructor's, after `change` has edited them:
  ///
  ///     optimizer.add_param_group(biases, [](auto& options) { options.weight_decay = 0; });
  void add_param_group(const std::vector<Cell<B>>& parameters,
                       const std::function<void(Options&)>& change = {}) {
    Options options = defaults_;
    if (change) change(options);
    add_group(detail::erase_cells(parameters), options);
  }

  /// A group's present options.
  Options options(std::size_t group = 0) const { return std::get<Options>(options_of(group)); }

  /// A parameter's state under PyTorch's names, such as "exp_avg" and "step". Set the moments to match a
  /// parameter whose shape has changed.
  std::map<std::string, Cell<B>> state(const Cell<B>& parameter) const {
    std::map<std::string, Cell<B>> cells;
    for (const auto& [name, cell] : state_of(detail::CellAccess::any(parameter)))
      cells.emplace(name, detail::CellAccess::typed<B>(cell));
    return cells;
  }

 protected:
  TypedOptimizer(const std::vector<Cell<B>>& parameters, const Options& options)
      : Optimizer(detail::erase_cells(parameters), options), defaults_(options) {}

 private:
  Options defaults_;
};

}  // namespace optim
}  // namespace kiln
