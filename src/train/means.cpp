#include "train/means.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "distributed/group.hpp"
#include "io/checkpoint_parts.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {

void Means::Sum::add(const AnyTensor& value) {
  running_ = running_.defined() ? running_ + value : earlier_ + value;
}

double Means::Sum::read() const {
  double value = earlier_;
  if (running_.defined()) download(running_, DType::f64, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

void Means::add(const Reading& reading, double samples) {
  Metric& metric = metrics_[reading.name];
  metric.samples += samples;
  for (const auto& [number, total, weight] : reading.terms) {
    Term& term = metric.terms[number];
    term.total.add(total);
    term.weight.add(weight);
    term.samples += samples;
  }
}

std::map<std::string, double> Means::read() const {
  std::map<std::string, double> means;
  for (const auto& [name, metric] : metrics_) {
    std::optional<double> mean;
    for (const auto& [number, term] : metric.terms) {
      if (const double weight = term.weight.read(); weight != 0)
        mean = mean.value_or(0) + term.total.read() / weight * (term.samples / metric.samples);
    }
    means[name] = mean.value_or(NAN);
  }
  return means;
}

Means Means::exchanged(const auto& exchange) const {
  Means result = *this;
  for (auto& [name, metric] : result.metrics_) {
    metric.samples = exchange(metric.samples);
    for (auto& [number, term] : metric.terms)
      term = {Sum(exchange(term.total.read())), Sum(exchange(term.weight.read())), exchange(term.samples)};
  }
  return result;
}

Means Means::emptied() const {
  return exchanged([](double /*number*/) { return 0.0; });
}

Means Means::over(const kiln::distributed::World& world) const {
  distributed::CheckedLink& wire = distributed::wire_of(world);
  if (!wire.has_link()) return *this;
  std::string text = "the means of a round\n";
  for (const auto& [name, metric] : metrics_)
    text += fmt::format("the metric '{}' with {} term(s)\n", name, metric.terms.size());
  std::vector<double> numbers;
  const Means own = exchanged([&](double number) { return numbers.emplace_back(number); });
  wire.agree("fit", text);
  numbers = wire.exchange_values<double>(
      "fit", {distributed::Collective::Kind::all_reduce, DType::f64, std::ssize(numbers)}, numbers);
  auto next = numbers.begin();
  return own.exchanged([&](double /*own*/) { return *next++; });
}

void Means::save(SavedState& state) const {
  std::int64_t count = 0;
  for (const auto& [name, metric] : metrics_) {
    state.note("samples." + name, metric.samples);
    for (const auto& [number, term] : metric.terms) {
      const std::string prefix = fmt::format("term.{}.", count++);
      state.notes[prefix + "name"] = name;
      state.note(prefix + "number", number);
      state.note(prefix + "total", term.total.read());
      state.note(prefix + "weight", term.weight.read());
      state.note(prefix + "samples", term.samples);
    }
  }
}

Means Means::load(const SavedState& state) {
  Means means;
  for (std::int64_t count = 0;; ++count) {
    const SavedState term{{}, notes_under(state.notes, fmt::format("term.{}.", count))};
    if (term.notes.empty()) break;
    Metric& metric = means.metrics_[term.text("name")];
    metric.samples = state.real("samples." + term.text("name"));
    metric.terms[term.count("number")] = {Sum(term.real("total")), Sum(term.real("weight")),
                                          term.real("samples")};
  }
  // Kiln 0.1 weighted every metric by the samples.
  for (const auto& [name, text] : notes_under(state.notes, "sum.")) {
    const double samples = state.real("weight." + name);
    means.metrics_[name] = {{{0, {Sum(state.real("sum." + name)), Sum(samples), samples}}}, samples};
  }
  return means;
}

}  // namespace kiln::detail
