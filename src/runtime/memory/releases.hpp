#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>

#include "core/fork.hpp"
#include "kiln/runtime/driver.hpp"

namespace kiln::detail::runtime {

/// Tells the application that its memory is free once the device has finished with it, without making the
/// thread that dropped the last tensor wait for that.
class Releases {
 public:
  explicit Releases(Driver& driver) : driver_(driver) {}

  /// Calls `release` after the work queued so far: now, or in a later `poll`.
  void add(std::function<void()> release) noexcept;

  /// Calls the pending callbacks whose device work has ended.
  void poll() noexcept {
    if (has_pending_.load(std::memory_order_acquire)) run_due();
  }

 private:
  struct Pending {
    /// Null if the work has ended.
    std::unique_ptr<Driver::Completion> completion;
    std::function<void()> release;
  };

  void run_due() noexcept;

  Driver& driver_;
  /// Held during the callbacks, so that `sync` cannot return while another thread is still in one. Recursive,
  /// since a callback may drop more borrowed memory.
  RecursiveMutex mutex_;
  /// In the order of the device's work.
  std::deque<Pending> pending_;
  std::atomic<bool> has_pending_{false};
};

}  // namespace kiln::detail::runtime
