#pragma once

#include <atomic>

#include "core/fork.hpp"

namespace kiln::detail {

/// A mutex of which one thread may hold any number. A replay locks all its cells, and ThreadSanitizer aborts
/// a program that holds more than 64 `std::mutex`es.
class FutexLock {
 public:
  void lock() {
    int expected = open;
    if (state_.compare_exchange_strong(expected, held)) return;
    while (state_.exchange(awaited) != open) state_.wait(awaited);
  }

  void unlock() {
    if (state_.exchange(open) == awaited) state_.notify_one();
  }

 private:
  static constexpr int open = 0;
  static constexpr int held = 1;
  static constexpr int awaited = 2;

  std::atomic<int> state_{open};
};

using CellLock = ForkSafe<FutexLock>;

}  // namespace kiln::detail
