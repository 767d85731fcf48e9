#include "cpu/thread_pool.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "core/fork.hpp"
#include "cpu/scratch.hpp"
#include "kiln/core/immortal.hpp"
#include "kiln/core/small_vector.hpp"
#include "kiln/runtime/settings.hpp"

namespace kiln::detail::cpu {
namespace {

using Clock = std::chrono::steady_clock;

/// Whether this thread is within a job.
constinit thread_local bool is_working = false;

/// Spins until `done()`, for about as long as the gaps between the ops of a training step last.
template <class Predicate>
bool spin_until(const Predicate& done) {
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
  Worker() {
    std::thread([this] { serve(); }).detach();
  }

  /// `number` is the worker's place among the job's threads.
  void offer(Job& job, std::int64_t number) {
    job_ = &job;
    number_ = number;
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
    is_working = true;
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

  std::int64_t number_ = 0;
  std::atomic<State> state_{State::idle};
  Job* job_ = nullptr;
  std::atomic<bool> asleep_{false};
  std::atomic<bool> awaited_{false};
  std::mutex mutex_;
  std::condition_variable changed_;
};

using Workers = SmallVector<Worker*, 16>;

/// Lends workers to the application's threads, in equal shares.
class Pool {
 public:
  /// Adds a caller, and gives it up to `wanted` workers.
  void hire(Workers& team, std::int64_t wanted) noexcept {
    const std::scoped_lock lock(mutex_);
    if (origin_.is_inherited()) {
      // After `fork` the workers have no threads, and the other callers are gone.
      idle_.clear();
      started_ = callers_ = 0;
      origin_ = {};
    }
    // A thread between two of its ops still counts, or it would find every worker taken for the next one.
    if (++callers_ > 1 || crowd_ > 1) {
      const Clock::time_point now = Clock::now();
      if (callers_ >= crowd_ || now - crowded_at_ > crowd_memory) {
        crowd_ = callers_;
        crowded_at_ = now;
      }
    }
    const std::int64_t threads = get_num_threads();
    wanted = std::min(wanted, threads / crowd_ - 1);
    while (std::ssize(team) < wanted && started_ - std::ssize(idle_) < threads - 1 && add_to(team)) continue;
  }

  /// A lone caller gets the same workers in the same places next time, with its data in their caches.
  void dismiss(const Workers& team) noexcept {
    const std::scoped_lock lock(mutex_);
    --callers_;
    for (std::size_t i = team.size(); i-- > 0;) idle_.push_back(team[i]);
  }

 private:
  /// The system may refuse more threads.
  bool add_to(Workers& team) noexcept {
    try {
      if (idle_.empty()) {
        idle_.reserve(started_ + 1);
        idle_.push_back(new Worker);
        ++started_;
      }
      team.push_back(idle_.back());
      idle_.pop_back();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  Mutex mutex_;
  Origin origin_;
  std::vector<Worker*> idle_;
  std::int64_t started_ = 0;
  std::int64_t callers_ = 0;
  /// The most callers at once of late, and when there last were that many.
  std::int64_t crowd_ = 1;
  Clock::time_point crowded_at_;
};

}  // namespace

void run_on_pool(std::int64_t count, std::int64_t grain, RangeTask task) {
  static Immortal<Pool> pool;
  if (is_working || get_num_threads() == 1) return task.call(task.body, 0, count);
  Workers team;
  pool->hire(team, count / grain - 1);
  Job job(count, team.empty() ? count : grain, std::ssize(team) + 1, task);
  for (std::int64_t i = 0; i < std::ssize(team); ++i) team[i]->offer(job, i + 1);
  is_working = true;
  job.work(0);
  is_working = false;
  for (Worker* const worker : team) worker->recall();
  pool->dismiss(team);
  job.rethrow_error();
}

}  // namespace kiln::detail::cpu
