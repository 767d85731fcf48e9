#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "kiln/optim/optimizer.hpp"

namespace kiln::optim {

/// Maps the number of steps taken to a factor of the learning rate.
using Schedule = std::function<double(std::int64_t step)>;

/// Ready-made schedules. A schedule of fixed length keeps its last factor afterwards.
namespace schedule {

Schedule constant(double factor = 1);

/// Interpolates linearly from `start_factor` to `end_factor`.
Schedule linear(double start_factor, double end_factor, std::int64_t steps);

/// Half a cosine from 1 to `end_factor`.
Schedule cosine(std::int64_t steps, double end_factor = 0);

/// Multiplies by `gamma` every `step_size` steps.
Schedule step(std::int64_t step_size, double gamma = 0.1);

/// Ramps up to `then(0)` by the fractions `1 / steps`, `2 / steps` and so on, and then follows `then`.
Schedule warmup(std::int64_t steps, Schedule then = constant());

struct OneCycleOptions {
  /// The fraction of the steps during which the rate rises.
  double pct_start = 0.3;
  /// The factor starts at `1 / div_factor`, and ends at that value divided by `final_div_factor`.
  double div_factor = 25;
  double final_div_factor = 1e4;
};

/// PyTorch's `OneCycleLR` with the optimizer's rate as the peak. It does not cycle the momentum.
Schedule one_cycle(std::int64_t total_steps, const OneCycleOptions& options = {});

}  // namespace schedule

/// Sets each group's learning rate to its base rate times a schedule's factor. The base is the rate that the
/// group was given, without any earlier `Scheduler`'s factor. After a `set_lr` between two steps, the
/// schedule continues in proportion from the new rate.
class Scheduler final : public detail::Resumable {
 public:
  /// Applies the factor of step 0. The optimizer must not be moved or destroyed while the scheduler is used.
  Scheduler(Optimizer& optimizer, Schedule schedule);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler() = default;

  /// Call this after the optimizer's step, and outside a captured function, or every step records anew.
  void step();

  std::int64_t steps_taken() const { return steps_.get(); }

 private:
  std::string_view kind() const override { return "scheduler"; }
  detail::SavedState save() const override;
  detail::Commit prepare_load(const detail::SavedState& state) override;

  std::vector<double> base_rates() const;
  double factor_at(std::int64_t step, const std::vector<double>& base_rates) const;
  void go_to(std::int64_t step, const std::vector<double>& base_rates);

  Optimizer& optimizer_;
  Schedule schedule_;
  /// The factor that was last applied to each group.
  std::vector<double> factors_;
  detail::Setting steps_;
};

}  // namespace kiln::optim
