// Saves and loads an optimizer. A parameter is identified by its number, counted across all groups.
#include <utility>

#include "core/fail.hpp"
#include "kiln/optim/optimizer.hpp"
#include "ops/along_axis.hpp"
#include "optim/update.hpp"

namespace kiln::optim {

using namespace detail;

SavedState Optimizer::save() const {
  SavedState state;
  state.notes["type"] = group_at(0).about.name;
  state.note("groups", std::ssize(groups_));
  std::size_t number = 0;
  for (std::size_t index = 0; index < groups_.size(); ++index) {
    const Group& group = groups_[index];
    state.note(fmt::format("group.{}.parameters", index), std::ssize(group.slots));
    if (group.base_lr) state.note(fmt::format("group.{}.base_lr", index), *group.base_lr);
    state.note(fmt::format("group.{}.lr", index), group.lr);
    for (const auto& [name, value] : group.about.options())
      state.note(fmt::format("group.{}.{}", index, name), value);
    for (const Slot& slot : group.slots) {
      const bool is_unused = !slot.state.empty() && !autodiff::Graph::is_tracked(slot.parameter.value()) &&
                             read_size(slot.state.back().value()) == 0;
      if (is_unused) state.notes[fmt::format("{}.unused", number)] = '1';
      for (std::size_t i = 0; i < slot.state.size() && !is_unused; ++i)
        state.tensors[fmt::format("{}.{}", number, state_name(group.about, i))] = slot.state[i].value();
      ++number;
    }
  }
  return state;
}

Commit Optimizer::prepare_load(const SavedState& state) {
  const std::string_view type = group_at(0).about.name;
  if (state.text("type") != type || state.count("groups") != std::ssize(groups_)) {
    fail("expected {} with {} group(s), got {} with {}", type, groups_.size(), state.text("type"),
         state.count("groups"));
  }
  // The loaded groups have no slots, because the existing slots are kept.
  std::vector<Group> loaded;
  std::vector<AnyTensors> all_values;
  for (const Group& group : groups_) {
    const std::string prefix = fmt::format("group.{}.", loaded.size());
    if (const std::int64_t count = state.count(prefix + "parameters"); count != std::ssize(group.slots))
      fail("expected {} parameter(s) in group {}, got {}", group.slots.size(), loaded.size(), count);
    const std::shared_ptr<AnyRule> rule = group.rule->clone();
    Description restoring;
    restoring.stored_ = [&](const std::string& name) { return state.real(prefix + name); };
    rule->describe(restoring);
    Group& next = loaded.emplace_back(Group{rule, describe(*rule), state.real(prefix + "lr")});
    require_non_negative(type, "lr", next.lr);
    if (state.notes.contains(prefix + "base_lr")) next.base_lr = state.real(prefix + "base_lr");
    for (const Slot& slot : group.slots) {
      const AnyTensor parameter = slot.parameter.value();
      AnyTensors values;
      for (std::size_t i = 0; i < state_count(next.about); ++i) {
        if (state.notes.contains(fmt::format("{}.unused", all_values.size()))) {
          values.push_back(initial_state(next.about, i, parameter));
          continue;
        }
        const std::string key = fmt::format("{}.{}", all_values.size(), state_name(next.about, i));
        const auto [shape, dtype] = state_spec(next.about, i, parameter.spec());
        const AnyTensor& value = state.tensor(key);
        if (value.shape() != shape) fail("expected the shape {} for '{}', got {}", shape, key, value.shape());
        values.push_back(conformed(decode(value), parameter.executor(), dtype));
      }
      all_values.push_back(std::move(values));
    }
  }

  return [this, loaded, all_values] {
    auto values = all_values.begin();
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      Group& group = groups_[index];
      group.rule = loaded[index].rule;
      group.formulas = nullptr;
      group.about = loaded[index].about;
      group.set_lr(loaded[index].lr);
      group.base_lr = loaded[index].base_lr;
      for (Slot& slot : group.slots) {
        if (slot.state.size() != values->size()) slot.state.clear();
        for (std::size_t i = 0; i < values->size(); ++i) {
          if (i == slot.state.size()) slot.state.emplace_back((*values)[i]);
          slot.state[i].set((*values)[i]);
        }
        ++values;
      }
    }
    revision_.set(revision_.get() + 1);
  };
}

}  // namespace kiln::optim
