#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>

#include "core/fork.hpp"
#include "fusion/lazy.hpp"
#include "fusion/plan_cache.hpp"
#include "runtime/modes.hpp"
#include "runtime/precision.hpp"

namespace kiln::detail::fusion {

/// The ops that one thread has called on one device and that have not run. Any thread may flush it.
class Queue {
 public:
  Queue(Executor& below, PlanCache& cache);

  /// Moves from the inputs, none of which may be pending in another queue.
  Handles push(const ops::Call& call, std::span<ops::Handle> inputs, bool may_flush);

  /// `Promise::or_else` for a `next` that was queued here. `previous` must not be pending in another queue.
  ops::Handle add_update(const ops::Handle& previous, Lazy& next, runtime::OnFailure on_failure);

  /// Counts bytes uploaded for queued ops, which stay allocated until the ops run. Flushes past a limit.
  void note_upload(std::size_t bytes);

  /// Runs the queue. An error is stored with the affected results, and for `flush_and_take_error`.
  void flush();
  void flush_if_full();
  std::exception_ptr flush_and_take_error();

  /// Called at thread exit. Drops the stored error, and the queued ops if none of their results is held.
  void drop_leftovers();

 private:
  bool ends_before(const ops::Call& call, std::span<const ops::Handle> inputs);
  Handles append(const ops::Call& call, SmallVector<std::size_t, 3> inputs);
  Handles append_estimate(const ops::Call& slice, std::size_t slot);
  std::size_t producer_of(std::size_t slot) const;
  std::size_t widened_for(const ops::Op& reader, std::size_t slot);
  std::size_t slot_of(ops::Handle& input);
  std::size_t add_slot(ops::Handle tensor, bool is_input);
  void run();
  const PlanChoice& plan();
  void clear();

  Executor& below_;
  PlanCache& cache_;
  const std::uint64_t number_;
  const bool is_asynchronous_;

  Mutex mutex_;
  Work work_;
  /// The length from which the queue may end before an op that needs its inputs in memory.
  std::size_t enough_ops_;

  runtime::Modes modes_;
  runtime::Precision precision_;
  std::size_t uploaded_bytes_ = 0;
  std::exception_ptr error_;

  EncodingSpace encoding_;
  /// The last plan, cached because a loop asks for it again.
  struct {
    Structure structure;
    std::uint64_t generation = 0;
    PlanChoice choice;
  } last_;
};

/// Runs this thread's queues on all devices.
void flush_thread();

}  // namespace kiln::detail::fusion
