// An optimizer in a checkpoint. Parameters are known by their number, counted through all groups.
#include <utility>

#include "core/fail.hpp"
#include "kiln/optim/optimizer.hpp"
#include "ops/along_axis.hpp"
#include "optim/rules.hpp"

namespace kiln::optim {

using namespace detail;

SavedState Optimizer::save() const {
  SavedState state;
  state.notes["type"] = rule_of(options_of(0)).name;
  state.note("groups", std::ssize(groups_));
  std::size_t number = 0;
  for (std::size_t index = 0; index < groups_.size(); ++index) {
    const Group& group = groups_[index];
    state.note(fmt::format("group.{}.parameters", index), std::ssize(group.slots));
    if (group.base_lr) state.note(fmt::format("group.{}.base_lr", index), *group.base_lr);
    OptimizerOptions options = group.options;
    exchange_options(options, [&](const char* name, double value) {
      state.note(fmt::format("group.{}.{}", index, name), value);
      return value;
    });
    const Rule rule = rule_of(options);
    for (const Slot& slot : group.slots) {
      const bool is_unused = !slot.state.empty() && !autodiff::Graph::is_tracked(slot.parameter.value()) &&
                             read_size(slot.state.back().value()) == 0;
      if (is_unused) state.notes[fmt::format("{}.unused", number)] = '1';
      for (std::size_t i = 0; i < slot.state.size() && !is_unused; ++i)
        state.tensors[fmt::format("{}.{}", number, rule.state[i])] = slot.state[i].value();
      ++number;
    }
  }
  return state;
}

Commit Optimizer::prepare_load(const SavedState& state) {
  const std::string_view type = rule_of(options_of(0)).name;
  if (state.text("type") != type || state.count("groups") != std::ssize(groups_)) {
    fail("expected {} with {} group(s), got {} with {}", type, groups_.size(), state.text("type"),
         state.count("groups"));
  }
  std::vector<OptimizerOptions> all_options;
  std::vector<std::optional<double>> base_rates;
  std::vector<AnyTensors> all_values;
  for (const Group& group : groups_) {
    const std::string prefix = fmt::format("group.{}.", all_options.size());
    if (const std::int64_t count = state.count(prefix + "parameters"); count != std::ssize(group.slots))
      fail("expected {} parameter(s) in group {}, got {}", group.slots.size(), all_options.size(), count);
    OptimizerOptions& options = all_options.emplace_back(group.options);
    exchange_options(options, [&](const char* name, double /*value*/) { return state.real(prefix + name); });
    base_rates.emplace_back();
    if (state.notes.contains(prefix + "base_lr")) base_rates.back() = state.real(prefix + "base_lr");
    const Rule rule = rule_of(options);
    for (const Slot& slot : group.slots) {
      const AnyTensor parameter = slot.parameter.value();
      AnyTensors values;
      for (std::size_t i = 0; i < rule.state.size(); ++i) {
        if (state.notes.contains(fmt::format("{}.unused", all_values.size()))) {
          values.push_back(rule.initial_state(i, parameter));
          continue;
        }
        const std::string key = fmt::format("{}.{}", all_values.size(), rule.state[i]);
        const auto [shape, dtype] = rule.state_spec(i, parameter.spec());
        const AnyTensor& value = state.tensor(key);
        if (value.shape() != shape) fail("expected the shape {} for '{}', got {}", shape, key, value.shape());
        values.push_back(conformed(dequantize(value), parameter.executor(), dtype));
      }
      all_values.push_back(std::move(values));
    }
  }

  return [this, all_options, base_rates, all_values] {
    auto values = all_values.begin();
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      Group& group = groups_[index];
      group.options = all_options[index];
      group.set_lr(lr_of(group.options));
      group.base_lr = base_rates[index];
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
