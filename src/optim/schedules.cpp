#include "kiln/optim/schedules.hpp"

#include <cmath>
#include <numbers>
#include <utility>

#include "optim/optimizer_access.hpp"
#include "optim/update.hpp"

namespace kiln::optim {

using namespace detail;

namespace schedule {
namespace {

void require_steps(std::string_view name, std::int64_t steps) {
  if (steps < 1) fail("schedule::{}: expected at least 1 step, got {}", name, steps);
}

double share(double done, double total) { return done >= total ? 1 : done / total; }

double along_cosine(double from, double to, double share) {
  return to + (from - to) * (1 + std::cos(std::numbers::pi * share)) / 2;
}

}  // namespace

Schedule constant(double factor) {
  require_non_negative("schedule::constant", "factor", factor);
  return [=](std::int64_t /*step*/) { return factor; };
}

Schedule linear(double start_factor, double end_factor, std::int64_t steps) {
  require_steps("linear", steps);
  for (const double factor : {start_factor, end_factor})
    require_non_negative("schedule::linear", "factor", factor);
  return [=](std::int64_t step) {
    return std::lerp(start_factor, end_factor, share(static_cast<double>(step), static_cast<double>(steps)));
  };
}

Schedule cosine(std::int64_t steps, double end_factor) {
  require_steps("cosine", steps);
  require_non_negative("schedule::cosine", "end_factor", end_factor);
  return [=](std::int64_t step) {
    return along_cosine(1, end_factor, share(static_cast<double>(step), static_cast<double>(steps)));
  };
}

Schedule step(std::int64_t step_size, double gamma) {
  require_steps("step", step_size);
  require_non_negative("schedule::step", "gamma", gamma);
  return [=](std::int64_t step) {
    const std::int64_t drops = step / step_size;
    return std::pow(gamma, drops);
  };
}

Schedule warmup(std::int64_t steps, Schedule then) {
  if (steps < 0 || !then) fail("schedule::warmup: expected 0 or more steps and a schedule to follow them");
  return [steps, then = std::move(then)](std::int64_t step) {
    return step < steps ? then(0) * static_cast<double>(step + 1) / static_cast<double>(steps)
                        : then(step - steps);
  };
}

Schedule one_cycle(std::int64_t total_steps, const OneCycleOptions& options) {
  require_steps("one_cycle", total_steps);
  if (!(options.pct_start >= 0 && options.pct_start <= 1 && options.div_factor > 0 &&
        options.final_div_factor > 0)) {
    fail("schedule::one_cycle: expected a pct_start from 0 to 1 and positive divisors, got {}, {} and {}",
         options.pct_start, options.div_factor, options.final_div_factor);
  }
  const double first = 1 / options.div_factor;
  const double peak = options.pct_start * static_cast<double>(total_steps) - 1;
  const auto last = static_cast<double>(total_steps - 1);
  return [=](std::int64_t step) {
    const auto at = static_cast<double>(step);
    return at <= peak ? along_cosine(first, 1, share(at, peak))
                      : along_cosine(1, first / options.final_div_factor, share(at - peak, last - peak));
  };
}

}  // namespace schedule

Scheduler::Scheduler(Optimizer& optimizer, Schedule schedule)
    : optimizer_(optimizer), schedule_(std::move(schedule)) {
  if (!schedule_) fail("Scheduler: the schedule is empty");
  go_to(0, base_rates());
}

void Scheduler::step() { go_to(steps_.get() + 1, base_rates()); }

std::vector<double> Scheduler::base_rates() const {
  std::vector<double> rates(optimizer_.group_count());
  for (std::size_t group = 0; group < rates.size(); ++group) {
    const double factor = group < factors_.size() && factors_[group] > 0 ? factors_[group] : 1;
    rates[group] = OptimizerAccess::base_lr(optimizer_, group).value_or(optimizer_.lr(group) / factor);
  }
  return rates;
}

double Scheduler::factor_at(std::int64_t step, const std::vector<double>& base_rates) const {
  const double factor = schedule_(step);
  for (const double rate : base_rates) require_non_negative("Scheduler", "learning rate", rate * factor);
  return factor;
}

void Scheduler::go_to(std::int64_t step, const std::vector<double>& base_rates) {
  factors_.assign(base_rates.size(), factor_at(step, base_rates));
  for (std::size_t group = 0; group < base_rates.size(); ++group)
    OptimizerAccess::schedule_lr(optimizer_, group, base_rates[group], factors_[group]);
  steps_.set(step);
}

SavedState Scheduler::save() const {
  SavedState state;
  state.note("steps", steps_.get());
  const std::vector<double> rates = base_rates();
  for (std::size_t group = 0; group < rates.size(); ++group)
    state.note(fmt::format("base_lr.{}", group), rates[group]);
  return state;
}

Commit Scheduler::prepare_load(const SavedState& state) {
  const std::int64_t step = state.count("steps");
  std::vector<double> rates(optimizer_.group_count());
  for (std::size_t group = 0; group < rates.size(); ++group)
    rates[group] = state.real(fmt::format("base_lr.{}", group));
  factor_at(step, rates);
  return [this, step, rates] { go_to(step, rates); };
}

}  // namespace kiln::optim
