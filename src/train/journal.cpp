#include "train/journal.hpp"

#include "core/fail.hpp"
#include "distributed/group.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// The rest of each key that starts with `prefix`, with its number.
std::map<std::string, double> numbers_under(const SavedState& state, const std::string& prefix) {
  std::map<std::string, double> numbers;
  for (auto note = state.notes.lower_bound(prefix);
       note != state.notes.end() && note->first.starts_with(prefix); ++note)
    numbers[note->first.substr(prefix.size())] = state.real(note->first);
  return numbers;
}

}  // namespace

void Means::add(const std::vector<std::string>& names, std::span<const AnyTensor> values, double weight) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    Sum& sum = sums_[names[i]];
    sum.running = sum.running.defined() ? sum.running + values[i] * weight : sum.earlier + values[i] * weight;
    sum.weight += weight;
  }
}

double Means::Sum::total() const {
  double value = earlier;
  if (running.defined()) download(running, DType::f64, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

std::map<std::string, double> Means::read() const {
  std::map<std::string, double> means;
  for (const auto& [name, sum] : sums_) means[name] = sum.total() / sum.weight;
  return means;
}

Means Means::over(const kiln::distributed::World& world) const {
  distributed::Wire& wire = distributed::wire_of(world);
  if (!wire.has_link()) return *this;
  std::string text = "the means of a round\n";
  std::vector<double> numbers;
  for (const auto& [name, sum] : sums_) {
    text += fmt::format("the metric '{}'\n", name);
    numbers.insert(numbers.end(), {sum.total(), sum.weight});
  }
  wire.agree("fit", text);
  numbers = wire.exchange_values<double>(
      "fit", {distributed::Collective::Kind::all_reduce, DType::f64, std::ssize(numbers)}, numbers);
  Means all;
  const double* next = numbers.data();
  for (const auto& [name, sum] : sums_) {
    all.sums_[name] = {.earlier = next[0], .weight = next[1]};
    next += 2;
  }
  return all;
}

SavedState Journal::save() const {
  SavedState state;
  state.note("steps", steps);
  state.note("rounds", std::ssize(history));
  state.notes["monitored"] = monitored;
  for (std::size_t round = 0; round < history.size(); ++round) {
    state.note(fmt::format("step.{}", round), history[round].step);
    for (const auto& [name, value] : history[round].values)
      state.note(fmt::format("value.{}.{}", round, name), value);
  }
  for (const auto& [name, sum] : means.sums_) {
    state.note("sum." + name, sum.total());
    state.note("weight." + name, sum.weight);
  }
  return state;
}

Commit Journal::prepare_load(const SavedState& state) {
  History loaded;
  for (std::int64_t round = 0; round < state.count("rounds"); ++round)
    loaded.push_back(
        {state.count(fmt::format("step.{}", round)), numbers_under(state, fmt::format("value.{}.", round))});
  Means partial;
  for (const auto& [name, total] : numbers_under(state, "sum."))
    partial.sums_[name] = {.earlier = total, .weight = state.real("weight." + name)};
  return [this, loaded, partial, taken = state.count("steps"), key = state.text("monitored")] {
    steps = taken;
    history = loaded;
    means = partial;
    monitored = key;
  };
}

}  // namespace kiln::detail
