#include "train/journal.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "io/checkpoint_parts.hpp"

namespace kiln::detail {

std::int64_t Journal::rounds_since_best(bool maximizes) const {
  std::optional<double> best;
  std::int64_t rounds = 0;
  for (const Record& record : history) {
    ++rounds;
    const auto found = record.values.find(monitored);
    if (found == record.values.end() || !std::isfinite(found->second)) continue;
    if (best && (maximizes ? found->second <= *best : found->second >= *best)) continue;
    best = found->second;
    rounds = 0;
  }
  return rounds;
}

SavedState Journal::save() const {
  SavedState state;
  state.note("steps", steps);
  state.note("rounds", std::ssize(history));
  state.notes["loss"] = loss;
  state.notes["monitored"] = monitored;
  if (unvalidated_lr) state.note("unvalidated_lr", *unvalidated_lr);
  for (std::size_t round = 0; round < history.size(); ++round) {
    state.note(fmt::format("step.{}", round), history[round].step);
    for (const auto& [name, value] : history[round].values)
      state.note(fmt::format("value.{}.{}", round, name), value);
  }
  means.save(state);
  return state;
}

Commit Journal::prepare_load(const SavedState& state) {
  History loaded;
  for (std::int64_t round = 0; round < state.count("rounds"); ++round) {
    Record& record = loaded.emplace_back(Record{state.count(fmt::format("step.{}", round))});
    const std::string prefix = fmt::format("value.{}.", round);
    for (const auto& [name, text] : notes_under(state.notes, prefix))
      record.values[name] = state.real(prefix + name);
  }
  std::optional<double> lr;
  if (state.notes.contains("unvalidated_lr")) lr = state.real("unvalidated_lr");
  const std::string loss_key = state.notes.contains("loss") ? state.text("loss") : "loss";
  return [this, loaded, lr, loss_key, partial = Means::load(state), taken = state.count("steps"),
          monitored_key = state.text("monitored")] {
    steps = taken;
    history = loaded;
    means = partial;
    loss = loss_key;
    monitored = monitored_key;
    unvalidated_lr = lr;
  };
}

}  // namespace kiln::detail
