#include "kiln/optim/optimizer.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "kiln/autodiff/no_grad.hpp"
#include "ops/operators.hpp"
#include "optim/audit.hpp"
#include "optim/checks.hpp"
#include "optim/rules.hpp"
#include "runtime/stack.hpp"
#include "tensor/cell_state.hpp"

namespace kiln::optim {

using namespace detail;

namespace {

/// `is_usable` is undefined, or says on the device whether the update counts.
void update(const Rule& rule, const AnyCell& parameter, const std::vector<AnyCell>& state, AnyTensor gradient,
            AnyTensor rate, const AnyTensor& is_usable) {
  auto inputs = SmallVector<AnyTensor, 8>::of(parameter.value(), std::move(gradient), std::move(rate));
  Executor& executor = inputs[0].executor();
  for (std::size_t i = 0; i < state.size(); ++i)
    inputs.push_back(cast(transfer(state[i].value(), executor), rule.state_spec(i, inputs[0].spec()).dtype));
  const auto before = is_usable.defined() ? inputs : decltype(inputs)();
  // The count of steps is chosen first, so that it is stored before the update reads it, and so in place.
  const bool has_step = !state.empty();
  if (is_usable.defined() && has_step) inputs.back() = where(is_usable, inputs.back(), inputs.back() - 1);

  AnyTensors results = run(executor, rule.update, inputs);
  for (std::size_t i = 0; is_usable.defined() && i < results.size() - (has_step ? 1 : 0); ++i)
    results[i] = where(is_usable, std::move(results[i]), before[i == 0 ? 0 : i + 2]);
  parameter.set(results[0]);
  for (std::size_t i = 0; i < state.size(); ++i) state[i].set(results[i + 1]);
}

/// For each device of the gradients, whether the step counts there. A GPU may yet find that one of them has
/// failed, and must then skip the whole step. The gradients are replaced by ones that leave that to the
/// condition.
std::map<Executor*, AnyTensor> conditions_of(std::vector<AnyTensor>& gradients, const AnyTensor& is_usable) {
  std::map<Executor*, std::vector<AnyTensor*>> by_device;
  for (AnyTensor& gradient : gradients) {
    if (gradient.defined()) by_device[&gradient.executor()].push_back(&gradient);
  }
  std::map<Executor*, AnyTensor> conditions;
  for (auto& [device, tensors] : by_device) {
    AnyTensor& condition = conditions[device];
    if (is_usable.defined()) tensors.push_back(&(condition = transfer(is_usable, *device)));
    if (const AnyTensor has_passed = runtime::screen(tensors); has_passed.defined())
      condition = condition.defined() ? condition * has_passed : has_passed;
    // While it is queued it connects all updates, which then cannot share a launch.
    if (is_usable.defined()) flush(*device);
  }
  return conditions;
}

}  // namespace

Optimizer::Optimizer(const std::vector<AnyCell>& parameters, const OptimizerOptions& options) {
  add_group(parameters, options);
}

void Optimizer::add_group(const std::vector<AnyCell>& parameters, const OptimizerOptions& options) {
  const Rule rule = rule_of(options);
  if (parameters.empty()) fail("{}: the list of parameters is empty", rule.name);
  std::unordered_set<const void*> seen;
  for (const Group& group : groups_) {
    for (const Slot& slot : group.slots) seen.insert(slot.parameter.identity());
  }
  Group group{options};
  for (const AnyCell& cell : parameters) {
    if (!seen.insert(cell.identity()).second) {
      fail("{}: parameter {} is in the list twice{}", rule.name, group.slots.size(),
           groups_.empty() ? "" : ", or in another group");
    }
    group.slots.push_back(group.make_slot(cell, group.slots.size()));
  }
  groups_.push_back(std::move(group));
  revision_.set(revision_.get() + 1);
}

Optimizer::Slot Optimizer::Group::make_slot(const AnyCell& cell, std::size_t number) {
  const AnyTensor parameter = cell.value();
  if (std::holds_alternative<MuonOptions>(options) &&
      (parameter.rank() != 2 || parameter.shape().numel() == 0))
    fail("Muon: expected matrices, but parameter {} has shape {}", number, parameter.shape());
  rate_for(parameter);
  const Rule rule = rule_of(options);
  Slot slot{cell, {}, std::make_shared<Membership>(cell)};
  for (std::size_t i = 0; i < rule.state.size(); ++i)
    slot.state.emplace_back(rule.initial_state(i, parameter));
  return slot;
}

AnyCell Optimizer::Group::rate_for(const AnyTensor& parameter) {
  const DType dtype = compute_type(parameter.dtype());
  for (const AnyCell& cell : rates) {
    // Unobserved, or a capture would take in the rates of other devices.
    const AnyTensor rate = LockedCell(cell).value();
    if (&rate.executor() == &parameter.executor() && rate.dtype() == dtype) return cell;
  }
  return rates.emplace_back(full(parameter.executor(), {{}, dtype}, lr_of(options)));
}

void Optimizer::Group::set_lr(double lr) {
  for (const AnyCell& cell : rates) {
    const AnyTensor rate = cell.value();
    cell.set(full(rate.executor(), rate.spec(), lr));
  }
  lr_of(options) = lr;
  base_lr.reset();
}

const OptimizerOptions& Optimizer::options_of(std::size_t group) const {
  if (groups_.empty()) fail("the optimizer has been moved from");
  if (group >= groups_.size())
    fail("{}: expected a group below {}, got {}", rule_of(groups_[0].options).name, groups_.size(), group);
  return groups_[group].options;
}

double Optimizer::lr(std::size_t group) const { return lr_of(options_of(group)); }

void Optimizer::set_lr(double lr, std::size_t group) {
  require_non_negative(rule_of(options_of(group)).name, "lr", lr);
  groups_[group].set_lr(lr);
}

void Optimizer::set_lr(double lr) {
  for (std::size_t group = 0; group < groups_.size(); ++group) set_lr(lr, group);
}

std::map<std::string, AnyCell> Optimizer::state_of(const AnyCell& parameter) const {
  for (const Group& group : groups_) {
    for (const Slot& slot : group.slots) {
      if (slot.parameter.identity() != parameter.identity()) continue;
      const Rule rule = rule_of(group.options);
      std::map<std::string, AnyCell> cells;
      for (std::size_t i = 0; i < slot.state.size(); ++i) cells.emplace(rule.state[i], slot.state[i]);
      return cells;
    }
  }
  fail("{}: the parameter of shape {} is not one of its own", rule_of(options_of(0)).name,
       parameter.value().shape());
}

void Optimizer::step(const Gradients& gradients) {
  revision_.get();
  if (GradientsAccess::reduced(gradients) == Reduced::not_yet) {
    fail("{}: the gradients are this rank's alone; give them to distributed::reduce_gradients first",
         rule_of(options_of(0)).name);
  }
  std::vector<AnyTensor> found = Audit(*this).run(gradients);
  // Backward runs first. If it failed, the parameters keep their values, and the next read reports why.
  const auto has_failed = [](const AnyTensor& x) {
    return x.defined() && runtime::is_known_to_have_failed(x);
  };
  const AnyTensor& is_usable = GradientsAccess::is_usable(gradients);
  if (std::ranges::any_of(found, has_failed) || has_failed(is_usable)) return;
  secure_memory(found);

  const NoGrad no_grad;
  const std::map<Executor*, AnyTensor> conditions = conditions_of(found, is_usable);
  auto next = found.begin();
  for (Group& group : groups_) {
    const Rule rule = rule_of(group.options);
    for (const Slot& slot : group.slots) {
      AnyTensor gradient = std::move(*next++);
      if (!gradient.defined()) continue;
      const AnyTensor& condition = conditions.at(&gradient.executor());
      AnyTensor rate = group.rate_for(gradient).value();
      update(rule, slot.parameter, slot.state, std::move(gradient), std::move(rate), condition);
    }
  }
  for (const auto& [device, condition] : conditions) flush(*device);
}

// A step that runs out of memory would update only some of the parameters. Only a value of which there is a
// snapshot cannot be updated in place, so this takes the memory for those, and leaves it in the pool.
void Optimizer::secure_memory(const std::vector<AnyTensor>& gradients) const {
  std::vector<Ref<runtime::Buffer>> secured;
  const auto secure = [&](const AnyCell& cell) {
    const LockedCell locked(cell);
    if (Ref<runtime::Buffer> buffer = runtime::memory_for_update(locked.value()))
      secured.push_back(std::move(buffer));
  };
  auto gradient = gradients.begin();
  for (const Group& group : groups_) {
    for (const Slot& slot : group.slots) {
      if (!gradient++->defined()) continue;
      secure(slot.parameter);
      std::ranges::for_each(slot.state, secure);
    }
  }
}

}  // namespace kiln::optim
