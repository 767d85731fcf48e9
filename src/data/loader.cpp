#include "kiln/data/loader.hpp"

#include <condition_variable>
#include <deque>
#include <future>
#include <stop_token>
#include <thread>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/fork.hpp"
#include "data/batches.hpp"
#include "runtime/modes.hpp"
#include "tensor/random_stream.hpp"

namespace kiln::detail {
namespace {

/// A FIFO thread pool. Destroying it drops the tasks that have not started.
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
  /// Declared last, so that the threads are joined before the other members are destroyed.
  std::vector<std::jthread> threads_;
};

struct Prefetch {
  explicit Prefetch(int count) : workers(count) {}

  Origin origin;
  std::deque<std::future<AnyTensors>> ahead;
  Workers workers;
};

/// Leaks the `Prefetch` in the child of a `fork`, where its threads are gone and cannot be joined.
struct EndPrefetch {
  void operator()(const Prefetch* prefetch) const {
    if (!prefetch->origin.is_inherited()) delete prefetch;
  }
};

std::uint64_t draw_seed(const AnyLoader::Plan& plan) {
  const std::uint64_t seed = derive_seed();
  if (plan.shard.count == 1 || !plan.shuffle) return seed;
  // Shards that shuffled differently would overlap, and ranks are often seeded differently.
  return plan.shard.agree_on_seed ? plan.shard.agree_on_seed(seed) : 0;
}

}  // namespace

class AnyLoader::State {
 public:
  State(const Plan& plan, std::function<AnyTensors(std::int64_t)> get, Executor& target)
      : batches(plan, std::move(get), target) {}

  AnyTensors next() {
    const Plan& plan = batches.plan();
    if (!batches.seed()) batches.reseed(draw_seed(plan));
    is_position_chosen = false;
    if (plan.workers == 0) return batches.make(position++);
    if (!prefetch_ || prefetch_->origin.is_inherited()) prefetch_.reset(new Prefetch(plan.workers));
    auto& [origin, ahead, workers] = *prefetch_;
    while (std::ssize(ahead) <= plan.workers * plan.prefetch_factor)
      ahead.push_back(
          workers.start([this, number = position + std::ssize(ahead)] { return batches.make(number); }));
    std::future<AnyTensors> first = std::move(ahead.front());
    ahead.pop_front();
    ++position;
    return first.get();
  }

  void move_to(std::int64_t at) {
    if (at != position) stop_workers();
    position = at;
  }

  void stop_workers() { prefetch_.reset(); }

  Batches batches;
  std::int64_t position = 0;
  /// Whether `seek` or a checkpoint has set the position since the last batch.
  bool is_position_chosen = false;
  /// The number of range-for loops that have begun, and the id of the loop that took the latest batch.
  std::int64_t loops = 0;
  std::int64_t latest_loop = 0;

 private:
  std::unique_ptr<Prefetch, EndPrefetch> prefetch_;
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
  state().move_to(position);
  state().is_position_chosen = true;
}

std::int64_t AnyLoader::begin_loop() {
  State& loader = state();
  if (!loader.is_position_chosen) loader.move_to(round_up(loader.position, size()));
  return loader.latest_loop = ++loader.loops;
}

void AnyLoader::continue_loop(std::int64_t loop, std::int64_t position) {
  if (std::exchange(state().latest_loop, loop) != loop) state().move_to(position);
}

void AnyLoader::default_seed_to(std::uint64_t seed) {
  if (!state().batches.seed()) state().batches.reseed(seed);
}

std::vector<HostData> AnyLoader::peek(std::int64_t index) const {
  std::vector<HostData> sample;
  for (const AnyTensor& tensor : state().batches.sample(index, 0)) sample.push_back(download(tensor));
  return sample;
}

double AnyLoader::weight() const {
  const auto [whole, own] = latest_portion();
  return static_cast<double>(own * plan().shard.count) / static_cast<double>(whole);
}

AnyLoader::Portion AnyLoader::latest_portion() const {
  if (position() == 0) fail("DataLoader: it has given no batch yet");
  return state().batches.portion_of(position() - 1);
}

const AnyLoader::Plan& AnyLoader::plan() const { return state().batches.plan(); }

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
  if (const auto seed = state().batches.seed()) saved.note("seed", static_cast<std::int64_t>(*seed));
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
  std::optional<std::uint64_t> seed;
  if (saved.notes.contains("seed")) seed = static_cast<std::uint64_t>(saved.integer("seed"));
  return [this, seed, at = saved.count("position")] {
    state().stop_workers();
    state().batches.reseed(seed ? seed : state().batches.plan().seed);
    seek(at);
  };
}

}  // namespace kiln::detail
