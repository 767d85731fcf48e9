#include "core/fork.hpp"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <list>
#include <thread>

#include "core/fail.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln::detail {

/// Tracks the threads that take locks, and closes the `ForkGate` around each `fork`.
class ForkHandlers {
 public:
  static ForkHandlers& instance() noexcept {
    static Immortal<ForkHandlers> handlers;
    return *handlers;
  }

  ForkHandlers() {
    ForkGate::has_remote_barrier =
        syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
    // A pthread key's destructor runs after all `thread_local` objects, which may still take a lock.
    pthread_key_create(&key_, [](void* /*flag*/) { instance().forget_this_thread(); });
    pthread_atfork([] { instance().close(); }, [] { instance().open(); }, [] { instance().open_in_child(); });
  }

  void enter_when_open() {
    if (ForkGate::is_inside != nullptr) ForkGate::is_inside->store(false);
    const std::scoped_lock lock(mutex_);
    if (ForkGate::is_inside == nullptr) {
      ForkGate::is_inside = &threads_.emplace_back().is_inside;
      pthread_setspecific(key_, ForkGate::is_inside);
    }
    ForkGate::is_inside->store(true);
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct alignas(64) Thread {
    std::atomic<bool> is_inside{false};
    bool is_calling() const { return &is_inside == ForkGate::is_inside; }
  };

  void forget_this_thread() {
    const std::scoped_lock lock(mutex_);
    threads_.remove_if([](const Thread& thread) { return thread.is_calling(); });
    ForkGate::is_inside = nullptr;
  }

  bool others_leave_within(Clock::duration patience) const {
    const auto is_busy = [](const Thread& thread) { return !thread.is_calling() && thread.is_inside.load(); };
    for (const auto deadline = Clock::now() + patience; std::ranges::any_of(threads_, is_busy);) {
      if (Clock::now() > deadline) return false;
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    return true;
  }

  // A thread that holds a lock may be waiting for a thread blocked at the gate, so the gate reopens between
  // attempts. If it is waiting for the forking thread itself, only the timeout ends the deadlock.
  void close() {
    constexpr std::chrono::seconds most_patience{30};
    for (std::chrono::milliseconds patience{20};; patience *= 2) {
      mutex_.lock();
      ForkGate::is_closed = true;
      if (ForkGate::has_remote_barrier) syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
      if (others_leave_within(patience) || ForkGate::depth > 0 || patience > most_patience) return;
      open();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  void open() {
    ForkGate::is_closed = false;
    mutex_.unlock();
  }

  void open_in_child() {
    ++fork_depth;
    threads_.remove_if([](const Thread& thread) { return !thread.is_calling(); });
    open();
  }

  pthread_key_t key_{};
  /// Guards `threads_`, and is held while the gate is closed.
  std::mutex mutex_;
  std::list<Thread> threads_;
};

namespace {

// The handlers must be in place before a second thread can call `fork`.
[[maybe_unused]] const bool has_handlers = []() noexcept {
  ForkHandlers::instance();
  return true;
}();

}  // namespace

void ForkGate::enter_slowly() { ForkHandlers::instance().enter_when_open(); }

void refuse_inherited_device(const char* name) {
  fail(
      "{}: this process is a child of fork, and the driver that its parent opened does not work here; use "
      "the "
      "CPU, fork before Kiln first looks for devices, or start a new program with exec",
      name);
}

}  // namespace kiln::detail
