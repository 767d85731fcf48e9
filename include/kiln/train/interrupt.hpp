#pragma once

namespace kiln {

/// While one of these lives, the first Ctrl-C or SIGTERM only makes `is_raised` true, so that a loop can save
/// its work and end. A second has its usual effect. Only one may live at a time.
class InterruptGuard {
 public:
  [[nodiscard]] InterruptGuard();
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;
  /// Puts the earlier handlers back.
  ~InterruptGuard();

  /// False while there is no guard.
  static bool is_raised();
};

}  // namespace kiln
