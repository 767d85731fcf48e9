#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "kiln/runtime/tuning.hpp"

namespace kiln::detail::runtime {

/// The entry of one choice in `tuning_choices`, listed while the record lives. The counters are thread-safe.
class TuningRecord {
 public:
  static std::shared_ptr<TuningRecord> publish(TuningChoice choice);

  explicit TuningRecord(TuningChoice choice) : choice_(std::move(choice)) {}

  void count_call();
  void count_failure() { failures_.fetch_add(1, std::memory_order_relaxed); }

  TuningChoice snapshot() const;
  /// A process-wide sequence number of the latest call.
  std::int64_t last_call() const { return last_call_.load(std::memory_order_relaxed); }

 private:
  TuningChoice choice_;
  std::atomic<std::int64_t> calls_ = 0;
  std::atomic<std::int64_t> failures_ = 0;
  std::atomic<std::int64_t> last_call_ = 0;
};

}  // namespace kiln::detail::runtime
