#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "runtime/cache/device_cache.hpp"
#include "runtime/cache/disk_cache.hpp"
#include "runtime/tuning/candidate.hpp"
#include "runtime/tuning/key.hpp"
#include "runtime/tuning/record.hpp"

namespace kiln::detail::runtime {

/// Picks one of a backend's candidates for each problem on a device. Thread-safe.
class Tuner {
 public:
  explicit Tuner(DiskCache winners) : winners_(std::move(winners)) {}

  /// Runs the call, or returns false to fall back to the general kernel. Calls `list` on a cache miss.
  bool run(const Operands& operands, const std::function<Candidates()>& list);

  /// Like `run`, for a caller that runs the winner itself. Returns its name, which is empty for the general
  /// kernel.
  std::string pick(const Operands& operands, const std::function<Candidates()>& list);

  /// Whether the problem is too small to time and no candidate is forced. A backend that can find its first
  /// candidate quickly may then run it without the tuner.
  static bool is_trivial(const Operands& operands);

  void clear_cache() { choices_.clear(); }

 private:
  struct Choice {
    /// `winner.run` is empty if the general kernel was chosen.
    Candidate winner;
    std::shared_ptr<TuningRecord> record;
  };

  /// Sets `has_run` if choosing has already computed the result with the winner. If it is null, an untimed
  /// winner is not tried.
  std::shared_ptr<const Choice> remember(TuningKey& key, const Operands& operands,
                                         const std::function<Candidates()>& list, bool* has_run);
  Choice choose(const TuningKey& key, const Operands& operands, Candidates candidates, bool* has_run);

  DiskCache winners_;
  DeviceCache<TuningKey, const Choice> choices_{std::size_t{128} << 20};
  std::atomic<std::int64_t> trivial_problems_ = 0;
  /// Indexed by `TunedOp`.
  std::array<std::atomic<std::int64_t>, tuned_op_count> timed_problems_{};
};

}  // namespace kiln::detail::runtime
