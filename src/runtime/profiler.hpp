#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "core/fork.hpp"
#include "kiln/runtime/profile.hpp"
#include "runtime/driver.hpp"

namespace kiln::detail::runtime {

/// Times an engine's ops on the host's clock, by waiting for the device before and after each. That needs
/// nothing of a driver, and covers the launches that libraries make.
class Profiler {
 public:
  explicit Profiler(Driver& driver) : driver_(driver) {}

  bool is_on() const { return is_on_.load(std::memory_order_relaxed); }

  /// The kernels and the seconds of `work`. Two at once are an `Error`.
  Profile record(const std::function<void()>& work);

  /// Runs one op. It is listed if it launches something, and is not made of other ops.
  Arrays time(Profile::Kernel kernel, const std::function<Arrays()>& run);

 private:
  using Clock = std::chrono::steady_clock;

  Driver& driver_;
  std::atomic<bool> is_on_{false};
  Mutex mutex_;
  Clock::time_point start_;
  std::vector<Profile::Kernel> kernels_;
  std::vector<std::thread::id> threads_;
};

}  // namespace kiln::detail::runtime
