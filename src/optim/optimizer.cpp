#include "kiln/optim/optimizer.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "core/error_context.hpp"
#include "kiln/autodiff/no_grad.hpp"
#include "ops/operators.hpp"
#include "optim/audit.hpp"
#include "optim/update.hpp"
#include "runtime/stack.hpp"
#include "tensor/cell_state.hpp"

namespace kiln::optim {

using namespace detail;

namespace {

/// Returns, for each device, a flag that says whether to apply the step. A GPU may still find that a gradient
/// has failed, and must then skip the whole step. The gradients' own failure checks move into the flag.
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
    // A queued condition would connect all updates in the fuser's graph, and they could not share a launch.
    if (is_usable.defined()) flush(*device);
  }
  return conditions;
}

}  // namespace

// These are compiled here, so that no program instantiates the containers' members.
Optimizer::Optimizer() = default;
Optimizer::Optimizer(Optimizer&& other) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&& other) noexcept = default;
Optimizer::~Optimizer() = default;

Description Optimizer::describe(AnyRule& rule) {
  Description about;
  rule.describe(about);
  if (about.name.empty()) fail("optimizer: its rule's describe must set a name");
  std::unordered_set<std::string_view> names{"step", "unused"};
  for (const Description::Moment& moment : about.moments()) {
    if (!names.insert(moment.name).second) fail("{}: the moment name '{}' is taken", about.name, moment.name);
  }
  return about;
}

void Optimizer::add_group(const std::vector<AnyCell>& parameters, std::shared_ptr<AnyRule> rule, double lr) {
  Description about = describe(*rule);
  Group group{std::move(rule), std::move(about), lr};
  const std::string& name = group.about.name;
  require_non_negative(name, "lr", lr);
  if (parameters.empty()) fail("{}: the list of parameters is empty", name);
  std::unordered_set<const void*> seen;
  for (const Group& other : groups_) {
    for (const Slot& slot : other.slots) seen.insert(slot.parameter.identity());
  }
  for (const AnyCell& cell : parameters) {
    if (!seen.insert(cell.identity()).second) {
      fail("{}: parameter {} is in the list twice{}", name, group.slots.size(),
           groups_.empty() ? "" : ", or in another group");
    }
    group.slots.push_back(group.make_slot(cell, group.slots.size()));
  }
  groups_.push_back(std::move(group));
  revision_.set(revision_.get() + 1);
}

Optimizer::Slot Optimizer::Group::make_slot(const AnyCell& cell, std::size_t number) {
  const AnyTensor parameter = cell.value();
  if (about.takes_only_matrices && (parameter.rank() != 2 || parameter.shape().numel() == 0))
    fail("{}: expected matrices, but parameter {} has shape {}", about.name, number, parameter.shape());
  const AnyCell rate = rate_for(parameter);
  const auto fresh_state = [&] {
    std::vector<AnyCell> state;
    while (state.size() < state_count(about))
      state.emplace_back(initial_state(about, state.size(), parameter));
    return state;
  };
  if (!rule->is_erased() && !parameter.is_encoded() && is_floating(parameter.dtype())) {
    // A user's rule is tried on a copy, since an error within a step would leave some parameters updated.
    const NoGrad no_grad;
    const AnyTensor copy = autodiff::Graph::detach(parameter);
    in_context(fmt::format("trying {} on parameter {}", about.name, number),
               [&] { RuleRun(*rule, about).add(AnyCell(copy), fresh_state(), copy, rate.value(), {}); });
  }
  return {cell, fresh_state(), std::make_shared<Membership>(cell)};
}

AnyCell Optimizer::Group::rate_for(const AnyTensor& parameter) {
  const DType dtype = compute_type(parameter.dtype());
  for (const AnyCell& cell : rates) {
    // `LockedCell` hides the read from a capture, which would otherwise take in other devices' rates.
    const AnyTensor rate = LockedCell(cell).value();
    if (&rate.executor() == &parameter.executor() && rate.dtype() == dtype) return cell;
  }
  return rates.emplace_back(full(parameter.executor(), {{}, dtype}, lr));
}

void Optimizer::Group::set_lr(double next) {
  for (const AnyCell& cell : rates) {
    const AnyTensor rate = cell.value();
    cell.set(full(rate.executor(), rate.spec(), next));
  }
  lr = next;
  base_lr.reset();
}

const Optimizer::Group& Optimizer::group_at(std::size_t group) const {
  if (groups_.empty()) fail("the optimizer has been moved from");
  if (group >= groups_.size())
    fail("{}: expected a group below {}, got {}", groups_[0].about.name, groups_.size(), group);
  return groups_[group];
}

double Optimizer::lr(std::size_t group) const { return group_at(group).lr; }

void Optimizer::set_lr(double lr, std::size_t group) {
  require_non_negative(group_at(group).about.name, "lr", lr);
  groups_[group].set_lr(lr);
}

void Optimizer::set_lr(double lr) {
  for (std::size_t group = 0; group < groups_.size(); ++group) set_lr(lr, group);
}

std::map<std::string, AnyCell> Optimizer::state_of(const AnyCell& parameter) const {
  for (const Group& group : groups_) {
    for (const Slot& slot : group.slots) {
      if (slot.parameter.identity() != parameter.identity()) continue;
      std::map<std::string, AnyCell> cells;
      for (std::size_t i = 0; i < slot.state.size(); ++i)
        cells.emplace(state_name(group.about, i), slot.state[i]);
      return cells;
    }
  }
  fail("{}: the parameter of shape {} is not one of its own", group_at(0).about.name,
       parameter.value().shape());
}

void Optimizer::step(const Gradients& gradients) {
  revision_.get();
  if (GradientsAccess::reduced(gradients) == Reduced::not_yet) {
    fail("{}: the gradients are this rank's alone; give them to distributed::reduce_gradients first",
         group_at(0).about.name);
  }
  std::vector<AnyTensor> found = Audit(*this).run(gradients);
  // Backward runs first. If it failed, the parameters keep their values, and the next read reports why.
  const auto has_failed = [](const AnyTensor& x) {
    return x.defined() && runtime::is_known_to_have_failed(x);
  };
  const AnyTensor& is_usable = GradientsAccess::is_usable(gradients);
  if (std::ranges::any_of(found, has_failed) || has_failed(is_usable)) return;
  reserve_memory(found);

  const NoGrad no_grad;
  const std::map<Executor*, AnyTensor> conditions = conditions_of(found, is_usable);
  auto next = found.begin();
  for (Group& group : groups_) {
    if (!group.formulas) group.formulas = std::make_shared<RuleFormulas>();
    RuleRun run(*group.rule, group.about, group.formulas.get());
    for (const Slot& slot : group.slots) {
      AnyTensor gradient = std::move(*next++);
      if (!gradient.defined()) continue;
      const AnyTensor& condition = conditions.at(&gradient.executor());
      const AnyTensor rate = group.rate_for(gradient).value();
      run.add(slot.parameter, slot.state, std::move(gradient), rate, condition);
    }
    run.finish();
  }
  for (const auto& [device, condition] : conditions) flush(*device);
}

// Running out of memory midway would update only some parameters. Values that have a snapshot cannot be
// updated in place, so this allocates their new buffers up front, and leaves them in the pool.
void Optimizer::reserve_memory(const std::vector<AnyTensor>& gradients) const {
  std::vector<Ref<runtime::Allocation>> secured;
  const auto secure = [&](const AnyCell& cell) {
    const LockedCell locked(cell);
    if (Ref<runtime::Allocation> buffer = runtime::memory_for_update(locked.value()))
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
