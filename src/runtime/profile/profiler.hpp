#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <span>
#include <thread>
#include <vector>

#include "core/fork.hpp"
#include "kiln/runtime/profile.hpp"
#include "runtime/array.hpp"
#include "runtime/driver.hpp"

namespace kiln::detail::runtime {

/// Times an engine's ops on the host's clock, by waiting for the device before and after each. That needs
/// nothing of a driver, and covers the launches that libraries make.
class Profiler {
 public:
  explicit Profiler(Driver& driver) : driver_(driver) {}

  bool is_on() const { return is_on_.load(std::memory_order_relaxed); }

  /// Profiles `work`. Throws an `Error` if the device is already being profiled.
  Profile record(const std::function<void()>& work);

  /// Runs one op, and lists it if it launches something and is not made of other ops.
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

/// The fields of a profile entry that are known before the call runs.
Profile::Kernel cost_of(const ops::Call& call, std::span<const ArrayRef> inputs);

// A device's peak rates under the current settings. Each is 0 if memory runs out in measuring it.

/// The bytes that a copy too large for the caches reads and writes in a second.
double copy_ceiling(Engine& engine);

/// The operations that a large matrix product does in a second.
double product_ceiling(Engine& engine, DType dtype);

}  // namespace kiln::detail::runtime
