#include "fusion/queue.hpp"

#include <list>
#include <utility>

#include "core/fork.hpp"
#include "kiln/fusion/fusion.hpp"
#include "ops/composite/composite.hpp"
#include "ops/composite/primitive.hpp"
#include "ops/scopes.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail::fusion {

/// Queues are never destroyed, since tensors that outlive a thread point to them. New threads reuse them.
class Stream {
 public:
  struct ThreadQueue {
    ThreadQueue(Stream& owner, Executor& below, PlanCache& cache) : stream(owner), queue(below, cache) {}

    Stream& stream;
    Queue queue;
    /// The same thread's queue on another device.
    ThreadQueue* next = nullptr;
  };

  Stream(Executor& self, Executor& below, Registry& registry)
      : self_(self), below_(below), cache_(PlanCache::of(registry)) {}

  Executor& self() const { return self_; }
  Executor& below() const { return below_; }

  /// Whether a composite op is queued undecomposed, for a kernel of its own or the tuner's choice of variant.
  bool takes_whole(const ops::Composite& op, Specs inputs) const {
    runtime::Engine* const engine = runtime::find_engine(below_);
    const auto* const primitive = std::get_if<ops::Primitive>(&op);
    return engine != nullptr &&
           ((primitive != nullptr && !primitive->rules->fuses) || engine->driver().takes_whole(op, inputs) ||
            variants_of(op, inputs).size() > 1);
  }

  ThreadQueue& acquire() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return queues_.emplace_back(*this, below_, cache_);
    ThreadQueue& entry = *idle_.back();
    idle_.pop_back();
    has_leftovers_ = !idle_.empty();
    return entry;
  }

  void release(ThreadQueue& entry) {
    entry.queue.drop_leftovers();
    const std::scoped_lock lock(mutex_);
    idle_.push_back(&entry);
    has_leftovers_ = true;
  }

  /// Runs the ops that exited threads left queued.
  void flush_leftovers() {
    if (!has_leftovers_.load(std::memory_order_relaxed)) return;
    const std::scoped_lock lock(mutex_);
    for (ThreadQueue* entry : idle_) entry->queue.flush_and_take_error();
    has_leftovers_ = false;
  }

 private:
  Executor& self_;
  Executor& below_;
  PlanCache& cache_;
  Mutex mutex_;
  std::list<ThreadQueue> queues_;
  std::vector<ThreadQueue*> idle_;
  std::atomic<bool> has_leftovers_{false};
};

namespace {

/// A raw pointer, so that destructors of static tensors can use it after `ReleaseAtThreadExit` is gone.
constinit thread_local Stream::ThreadQueue* own_queues = nullptr;

struct ReleaseAtThreadExit {
  ReleaseAtThreadExit() = default;
  ReleaseAtThreadExit(const ReleaseAtThreadExit&) = delete;
  ReleaseAtThreadExit& operator=(const ReleaseAtThreadExit&) = delete;
  ~ReleaseAtThreadExit() {
    while (Stream::ThreadQueue* const entry = own_queues) {
      own_queues = entry->next;
      entry->stream.release(*entry);
    }
  }
};

Queue& own_queue(Stream& stream) {
  for (Stream::ThreadQueue* entry = own_queues; entry != nullptr; entry = entry->next) {
    if (&entry->stream == &stream) return entry->queue;
  }
  thread_local const ReleaseAtThreadExit releaser;
  Stream::ThreadQueue& entry = stream.acquire();
  entry.next = std::exchange(own_queues, &entry);
  return entry.queue;
}

const Lazy& lazy_of(const ops::Value& value) { return static_cast<const Lazy&>(value); }

}  // namespace

Stream& open_stream(Executor& self, Executor& below, Registry& registry) {
  struct Streams {
    Mutex mutex;
    std::list<Stream> all;
  };
  static Immortal<Streams> streams;
  const std::scoped_lock lock(streams->mutex);
  return streams->all.emplace_back(self, below, registry);
}

ops::Handle upload(Stream& stream, const TensorSpec& spec, std::span<const std::byte> source) {
  own_queue(stream).note_upload(source.size());
  return wrap(stream.below().upload(spec, source));
}

void download(Stream& stream, const ops::Handle& handle, std::span<std::byte> target) {
  const std::exception_ptr error = own_queue(stream).flush_and_take_error();
  const ops::Handle& inner = unwrap(*handle);
  if (!inner) std::rethrow_exception(lazy_of(*handle).failure);
  if (error) std::rethrow_exception(error);
  stream.below().download(inner, target);
}

Handles enqueue(Stream& stream, const ops::Call& call, std::span<ops::Handle> inputs) {
  Queue& queue = own_queue(stream);
  const auto* const composite = std::get_if<ops::Composite>(&call.op);
  if (composite != nullptr && !stream.takes_whole(*composite, specs_of<ops::Handle>(inputs))) {
    const FormulaScope formula;
    return run_definition(stream.self(), *composite, inputs);
  }
  if (std::exchange(FormulaScope::is_empty, false)) queue.flush_if_full();
  for (const ops::Handle& input : inputs) {
    const Lazy& tensor = lazy_of(*input);
    if (tensor.queue.load(std::memory_order_acquire) != &queue) tensor.resolve();
  }
  return queue.push(call, inputs, !FormulaScope::is_open);
}

void flush(Stream& stream) { own_queue(stream).flush(); }

void flush_thread() {
  for (Stream::ThreadQueue* entry = own_queues; entry != nullptr; entry = entry->next) entry->queue.flush();
}

void sync(Stream& stream) {
  const std::exception_ptr error = own_queue(stream).flush_and_take_error();
  stream.flush_leftovers();
  if (error) std::rethrow_exception(error);
  stream.below().sync();
}

const ops::Handle& unwrap(const ops::Value& value) {
  lazy_of(value).resolve();
  return lazy_of(value).value;
}

ops::Handle wrap(ops::Handle inner) { return Ref<Lazy>::make(std::move(inner)); }

}  // namespace kiln::detail::fusion
