#include "kiln/data/loader.hpp"

#include <condition_variable>
#include <deque>
#include <future>
#include <stop_token>
#include <thread>

#include "core/fail.hpp"
#include "data/batches.hpp"
#include "runtime/modes.hpp"

namespace kiln::detail {
namespace {

/// Threads that run tasks in the order of their arrival. Those that have not started end with it.
class Workers {
 public:
  explicit Workers(int count) {
    for (int i = 0; i < count; ++i)
      threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() {
    for (std::jthread& thread : threads_) thread.request_stop();
  }

  std::future<AnyTensors> start(std::function<AnyTensors()> task) {
    const std::scoped_lock lock(mutex_);
    has_tasks_.notify_one();
    return tasks_.emplace_back(std::move(task)).get_future();
  }

 private:
  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (has_tasks_.wait(lock, stop, [&] { return !tasks_.empty(); }) && !stop.stop_requested()) {
      std::packaged_task<AnyTensors()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any has_tasks_;
  std::deque<std::packaged_task<AnyTensors()>> tasks_;
  /// Last, so that they end first.
  std::vector<std::jthread> threads_;
};

}  // namespace

class AnyLoader::State {
 public:
  State(const Plan& plan, std::function<AnyTensors(std::int64_t)> get, Executor& target)
      : batches(plan, std::move(get), target) {}

  AnyTensors next() {
    const Plan& plan = batches.plan();
    if (plan.workers == 0) return batches.make(position++);
    if (!workers_) workers_.emplace(plan.workers);
    while (std::ssize(ahead_) <= plan.workers * plan.prefetch_factor)
      ahead_.push_back(
          workers_->start([this, number = position + std::ssize(ahead_)] { return batches.make(number); }));
    std::future<AnyTensors> first = std::move(ahead_.front());
    ahead_.pop_front();
    ++position;
    return first.get();
  }

  void restart(std::int64_t at) {
    workers_.reset();
    ahead_.clear();
    position = at;
  }

  Batches batches;
  std::int64_t position = 0;

 private:
  std::deque<std::future<AnyTensors>> ahead_;
  std::optional<Workers> workers_;
};

AnyLoader::AnyLoader(const Plan& plan, std::function<AnyTensors(std::int64_t)> get, Executor& target)
    : state_(std::make_unique<State>(plan, std::move(get), target)) {
  if (plan.workers < 0 || plan.workers > 1024 || plan.prefetch_factor < 1 || plan.prefetch_factor > 1024) {
    fail("DataLoader: expected 0 to 1024 workers and a prefetch_factor of 1 to 1024, got {} and {}",
         plan.workers, plan.prefetch_factor);
  }
}

AnyLoader::AnyLoader(AnyLoader&& other) noexcept = default;
AnyLoader& AnyLoader::operator=(AnyLoader&& other) noexcept = default;
AnyLoader::~AnyLoader() = default;

AnyLoader::State& AnyLoader::state() const {
  if (!state_) fail("DataLoader: it has been moved from");
  return *state_;
}

std::int64_t AnyLoader::size() const { return state().batches.per_epoch(); }

std::int64_t AnyLoader::position() const { return state().position; }

void AnyLoader::seek(std::int64_t position) {
  if (position < 0) fail("DataLoader: expected a position of at least 0, got {}", position);
  if (position != state().position) state().restart(position);
}

double AnyLoader::weight() const {
  const auto [whole, own] = latest_portion();
  return static_cast<double>(own * shard().count) / static_cast<double>(whole);
}

AnyLoader::Portion AnyLoader::latest_portion() const {
  if (position() == 0) fail("DataLoader: it has given no batch yet");
  return state().batches.portion_of(position() - 1);
}

Shard AnyLoader::shard() const { return state().batches.plan().shard; }

AnyTensors AnyLoader::next_tensors() {
  if (runtime::thread_modes.trace != nullptr)
    fail(
        "capture: the function takes a batch from a loader, which a replay could not repeat; pass it as "
        "arguments");
  return state().next();
}

SavedState AnyLoader::save() const {
  const Plan& plan = state().batches.plan();
  SavedState saved;
  saved.note("position", position());
  saved.note("seed", static_cast<std::int64_t>(plan.seed));
  saved.note("samples", plan.samples);
  saved.note("batch_size", plan.batch_size);
  saved.note("batches", size());
  return saved;
}

Commit AnyLoader::prepare_load(const SavedState& saved) {
  const Plan& plan = state().batches.plan();
  if (saved.count("samples") != plan.samples || saved.count("batch_size") != plan.batch_size ||
      saved.count("batches") != size()) {
    fail("expected {} samples in {} batches of {}, got {} in {} of {}", plan.samples, size(), plan.batch_size,
         saved.count("samples"), saved.count("batches"), saved.count("batch_size"));
  }
  return [this, at = saved.count("position"), seed = saved.integer("seed")] {
    state().restart(at);
    state().batches.reseed(static_cast<std::uint64_t>(seed));
  };
}

}  // namespace kiln::detail
