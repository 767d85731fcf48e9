#pragma once

namespace kiln {

/// While a guard exists, the first Ctrl-C or SIGTERM only makes `is_raised` true, so that a loop can save its
/// work and end. A second signal has its usual effect. Only one guard may exist at a time.
class InterruptGuard {
 public:
  [[nodiscard]] InterruptGuard();
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;
  /// Restores the previous signal handlers.
  ~InterruptGuard();

  /// Whether a signal has arrived. False while there is no guard.
  static bool is_raised();
};

}  // namespace kiln
