#include "cpu/thread_pool.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "core/fork.hpp"
#include "cpu/scratch.hpp"
#include "kiln/core/immortal.hpp"
#include "kiln/runtime/settings.hpp"

namespace kiln::detail::cpu {
namespace {

/// Spins until `done()`, for about as long as the gaps between the ops of a training step last.
template <class Predicate>
bool spin_until(const Predicate& done) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  for (Clock::duration spent{}; spent < std::chrono::microseconds(200); spent = Clock::now() - start) {
    // On a crowded machine, the thread that is waited for may need this very core.
    if (spent > std::chrono::microseconds(10)) std::this_thread::yield();
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
    }
  }
  return false;
}

/// One call of `parallel_for`. Each thread starts on the same share of every job, where it tends to find what
/// it made or read last in its own cache. It then helps with the shares of the others.
class Job {
 public:
  Job(std::int64_t count, std::int64_t grain, std::int64_t threads, RangeTask task)
      : grain_(grain), share_count_(std::min(threads, most_shares)), task_(task) {
    const auto start = [&](std::int64_t index) {
      return count / share_count_ * index + std::min(index, count % share_count_);
    };
    for (std::int64_t i = 0; i < share_count_; ++i) {
      shares_[i].next = start(i);
      shares_[i].end = start(i + 1);
    }
  }

  void work(std::int64_t thread) noexcept {
    for (std::int64_t i = 0; i < share_count_; ++i) work_on(shares_[(thread + i) % share_count_]);
  }

  void rethrow_error() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  static constexpr std::int64_t most_shares = 64;

  struct alignas(cache_line_bytes) Share {
    std::int64_t next;
    std::int64_t end;
  };

  /// Claims ranges until none is left. They start long and shrink, so that the threads end together.
  void work_on(Share& share) noexcept {
    const std::atomic_ref next(share.next);
    std::int64_t begin = next.load(std::memory_order_relaxed);
    while (begin < share.end && !failed_.load(std::memory_order_relaxed)) {
      const std::int64_t left = share.end - begin;
      const std::int64_t end = begin + (left < 2 * grain_ ? left : std::max(grain_, left / 3));
      if (!next.compare_exchange_weak(begin, end, std::memory_order_relaxed)) continue;
      try {
        task_.call(task_.body, begin, end);
      } catch (...) {
        if (!failed_.exchange(true)) error_ = std::current_exception();
      }
      begin = next.load(std::memory_order_relaxed);
    }
  }

  std::int64_t grain_;
  std::int64_t share_count_;
  RangeTask task_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
  /// Only the shares in use are initialized, since a job may take just microseconds.
  std::array<Share, most_shares> shares_;
};

/// A thread that is offered jobs. An offer can be withdrawn, so a caller never waits for a worker to wake.
class alignas(cache_line_bytes) Worker {
 public:
  /// The thread runs until the process ends, so a worker must never be destroyed.
  explicit Worker(std::int64_t number) : number_(number) {
    std::thread([this] { serve(); }).detach();
  }

  void offer(Job& job) {
    job_ = &job;
    state_.store(State::offered);
    if (asleep_.load()) wake();
  }

  /// Withdraws the offer, or waits for the worker to finish if it has already accepted.
  void recall() {
    State expected = State::offered;
    if (state_.compare_exchange_strong(expected, State::idle)) return;
    await(State::idle, awaited_);
  }

 private:
  enum class State : std::uint8_t { idle, offered, working };

  [[noreturn]] void serve() {
    while (true) {
      await(State::offered, asleep_);
      State expected = State::offered;
      if (!state_.compare_exchange_strong(expected, State::working)) continue;
      job_->work(number_);
      state_.store(State::idle);
      if (awaited_.load()) wake();
    }
  }

  /// Spins, then sleeps with `sleeping` set. It may return early only if an offer has been withdrawn.
  void await(State wanted, std::atomic<bool>& sleeping) {
    if (spin_until([&] { return state_.load() == wanted; })) return;
    std::unique_lock lock(mutex_);
    sleeping.store(true);
    // A worker that wakes too late for one job should be spinning when the next comes.
    while (state_.load() != wanted) {
      changed_.wait(lock);
      if (wanted == State::offered) break;
    }
    sleeping.store(false);
  }

  void wake() {
    // After this lock and unlock, the sleeper has either seen the new state or begun to wait.
    mutex_.lock();
    mutex_.unlock();
    changed_.notify_all();
  }

  std::int64_t number_;
  std::atomic<State> state_{State::idle};
  Job* job_ = nullptr;
  std::atomic<bool> asleep_{false};
  std::atomic<bool> awaited_{false};
  std::mutex mutex_;
  std::condition_variable changed_;
};

class Pool {
 public:
  /// Runs `job` with up to `helpers` workers, or returns false if the pool is busy with another job.
  bool try_run(Job& job, std::size_t helpers) {
    const std::uint32_t process = fork_depth.load(std::memory_order_relaxed) + 1;
    if (busy_in_.exchange(process, std::memory_order_acquire) == process) return false;
    if (origin_.is_inherited()) {
      // After `fork` the workers have no threads, and the vector may have been mid-resize, so it is leaked.
      std::construct_at(&workers_);
      origin_ = {};
    }
    const std::size_t count = spawn(helpers);
    for (std::size_t i = 0; i < count; ++i) workers_[i]->offer(job);
    job.work(0);
    for (std::size_t i = 0; i < count; ++i) workers_[i]->recall();
    busy_in_.store(0, std::memory_order_release);
    return true;
  }

 private:
  /// Starts workers up to `wanted`, and returns how many are available. The system may refuse more threads.
  std::size_t spawn(std::size_t wanted) noexcept {
    try {
      workers_.reserve(wanted);
      while (workers_.size() < wanted) workers_.push_back(std::make_unique<Worker>(std::ssize(workers_) + 1));
      return wanted;
    } catch (const std::exception&) {
      return workers_.size();
    }
  }

  /// 0 while idle, else `fork_depth + 1`: a job that was running during `fork` never ends in the child.
  std::atomic<std::uint32_t> busy_in_{0};
  Origin origin_;
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace

void run_on_pool(std::int64_t count, std::int64_t grain, RangeTask task) {
  static Immortal<Pool> pool;
  const std::int64_t threads = std::min<std::int64_t>(get_num_threads(), count / grain);
  Job job(count, grain, std::max<std::int64_t>(threads, 1), task);
  if (threads > 1 && pool->try_run(job, static_cast<std::size_t>(threads - 1))) {
    job.rethrow_error();
  } else {
    task.call(task.body, 0, count);
  }
}

}  // namespace kiln::detail::cpu
