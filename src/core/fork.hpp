#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

// The child of `fork` has only the thread that called it. So `fork` waits until no other thread holds one of
// Kiln's locks, and whatever owns threads or a GPU asks an `Origin` whether they are still there.
namespace kiln::detail {

/// The number of `fork` calls between the original process and this one.
inline constinit std::atomic<std::uint32_t> fork_depth{0};

/// The process in which an object was made.
class Origin {
 public:
  /// Whether this process inherited the object through `fork`, and so lacks its threads and GPU contexts.
  bool is_inherited() const { return depth_ != fork_depth.load(std::memory_order_relaxed); }

 private:
  std::uint32_t depth_ = fork_depth.load(std::memory_order_relaxed);
};

/// Throws the `Error` for a device that a parent process had opened.
[[noreturn]] void refuse_inherited_device(const char* name);

/// Keeps `fork` waiting between a thread's `enter` and its `leave`, which may nest.
class ForkGate {
 public:
  static void enter() {
    if (depth++ > 0) return;
    if (is_inside != nullptr) {
      if (has_remote_barrier) {
        is_inside->store(true, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
      } else {
        is_inside->store(true);
      }
      if (!is_closed.load()) return;
    }
    enter_slowly();
  }

  static void leave() {
    if (--depth == 0) is_inside->store(false, std::memory_order_release);
  }

 private:
  friend class ForkHandlers;

  static void enter_slowly();

  static inline constinit std::atomic<bool> is_closed{false};
  /// Whether `fork` can run a memory barrier on the other threads, which spares each lock a barrier of its
  /// own.
  static inline constinit bool has_remote_barrier = false;
  static inline constinit thread_local int depth = 0;
  /// Each thread has a flag of its own, so that threads do not contend for a counter.
  static inline constinit thread_local std::atomic<bool>* is_inside = nullptr;
};

/// A lock that is unlocked in the child of `fork`, with the data that it guards in a consistent state.
template <class Lock>
class ForkSafe {
 public:
  void lock() {
    ForkGate::enter();
    lock_.lock();
  }

  void unlock() {
    lock_.unlock();
    ForkGate::leave();
  }

 private:
  Lock lock_;
};

using Mutex = ForkSafe<std::mutex>;
using RecursiveMutex = ForkSafe<std::recursive_mutex>;

}  // namespace kiln::detail
