#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "runtime/candidate.hpp"
#include "runtime/device_cache.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/tuning_key.hpp"
#include "runtime/tuning_record.hpp"

namespace kiln::detail::runtime {

/// Picks one of a backend's candidates for each problem that a device meets. Any thread may call.
class Tuner {
 public:
  explicit Tuner(DiskCache winners) : winners_(std::move(winners)) {}

  /// Runs the call, or returns false to have it run the general way. `list` is called if no choice is cached
  /// for the problem.
  bool run(const Operands& operands, const std::function<Candidates()>& list);

  /// Whether the problem is too small to be timed, and nothing is forced. A backend that finds its first
  /// candidate quickly may then run it unasked.
  static bool is_trivial(const Operands& operands);

  void clear_cache() { choices_.clear(); }

 private:
  struct Choice {
    /// Without a function to run for the general way.
    Candidate winner;
    std::shared_ptr<TuningRecord> record;
  };

  /// Sets `has_run` if it leaves the winner's result behind.
  Choice choose(const TuningKey& key, const Operands& operands, Candidates candidates, bool& has_run);

  DiskCache winners_;
  DeviceCache<TuningKey, const Choice> choices_{std::size_t{128} << 20};
  std::atomic<std::int64_t> trivial_problems_ = 0;
  /// By `TunedOp`.
  std::array<std::atomic<std::int64_t>, tuned_op_count> timed_problems_{};
};

}  // namespace kiln::detail::runtime
