#include "fusion/stream.hpp"

#include <list>
#include <utility>

#include "core/fork.hpp"
#include "core/scoped_value.hpp"
#include "fusion/queue.hpp"
#include "kiln/fusion/fusion.hpp"
#include "ops/definitions.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail::fusion {

/// A queue is never destroyed, because tensors that outlive its thread point to it. It goes to the next new
/// thread.
class Stream {
 public:
  struct Seat {
    Seat(Stream& owner, Executor& below, PlanCache& cache) : stream(owner), queue(below, cache) {}

    Stream& stream;
    Queue queue;
    /// The same thread's seat on another device.
    Seat* next = nullptr;
  };

  Stream(Executor& self, Executor& below, Registry& registry)
      : self_(self), below_(below), cache_(PlanCache::of(registry)) {}

  Executor& self() const { return self_; }
  Executor& below() const { return below_; }

  Seat& take_seat() {
    const std::scoped_lock lock(mutex_);
    if (vacant_.empty()) return seats_.emplace_back(*this, below_, cache_);
    Seat& seat = *vacant_.back();
    vacant_.pop_back();
    has_leftovers_ = !vacant_.empty();
    return seat;
  }

  void vacate(Seat& seat) {
    seat.queue.drop_leftovers();
    const std::scoped_lock lock(mutex_);
    vacant_.push_back(&seat);
    has_leftovers_ = true;
  }

  /// Runs what threads that have ended left queued.
  void flush_leftovers() {
    if (!has_leftovers_.load(std::memory_order_relaxed)) return;
    const std::scoped_lock lock(mutex_);
    for (Seat* seat : vacant_) seat->queue.flush_and_take_error();
    has_leftovers_ = false;
  }

 private:
  Executor& self_;
  Executor& below_;
  PlanCache& cache_;
  Mutex mutex_;
  std::list<Seat> seats_;
  std::vector<Seat*> vacant_;
  std::atomic<bool> has_leftovers_{false};
};

namespace {

/// A plain pointer, so that destructors of static tensors can still use it after `SeatKeeper` is gone.
constinit thread_local Stream::Seat* seats = nullptr;

/// Whether this thread is queuing a composite op's definition, which a flush should not cut in two.
constinit thread_local bool is_opening = false;

struct SeatKeeper {
  SeatKeeper() = default;
  SeatKeeper(const SeatKeeper&) = delete;
  SeatKeeper& operator=(const SeatKeeper&) = delete;
  ~SeatKeeper() {
    while (Stream::Seat* const seat = seats) {
      seats = seat->next;
      seat->stream.vacate(*seat);
    }
  }
};

Queue& own_queue(Stream& stream) {
  for (Stream::Seat* seat = seats; seat != nullptr; seat = seat->next) {
    if (&seat->stream == &stream) return seat->queue;
  }
  thread_local const SeatKeeper keeper;
  Stream::Seat& seat = stream.take_seat();
  seat.next = std::exchange(seats, &seat);
  return seat.queue;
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
  if (has_definition(call.op) && !runtime::runs_whole(stream.below(), call, inputs)) {
    if (!is_opening) queue.flush_if_full();
    const ScopedValue opening(is_opening, true);
    return run_definition(stream.self(), call.op, inputs);
  }
  for (const ops::Handle& input : inputs) {
    const Lazy& tensor = lazy_of(*input);
    if (tensor.queue.load(std::memory_order_acquire) != &queue) tensor.resolve();
  }
  return queue.push(call, inputs, !is_opening);
}

void flush(Stream& stream) { own_queue(stream).flush(); }

void flush_thread() {
  for (Stream::Seat* seat = seats; seat != nullptr; seat = seat->next) seat->queue.flush();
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
