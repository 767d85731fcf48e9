#include "fusion/queue.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "core/shape_math.hpp"
#include "fusion/analysis.hpp"
#include "fusion/epilogues.hpp"
#include "fusion/prologues.hpp"
#include "fusion/run/run_plan.hpp"
#include "kiln/ops/definition.hpp"
#include "ops/composite/composite.hpp"
#include "ops/estimate.hpp"
#include "ops/few_rows.hpp"
#include "ops/fused_nests.hpp"
#include "ops/scopes.hpp"
#include "runtime/faults/commit.hpp"
#include "runtime/graph/trace.hpp"
#include "runtime/log.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail::fusion {
namespace {

constexpr std::size_t most_queued_ops = 1024;
/// Past this length the queue is flushed before an op that needs its inputs in memory anyway. A cut anywhere
/// else would store the temporaries of a formula.
constexpr std::size_t enough_queued_ops = 768;
/// After a wait the device is idle, so the next queues are short, and it works while the host goes on. Their
/// lengths are fixed so that plans recur.
constexpr std::size_t first_queued_ops = 16;
constexpr std::size_t queue_growth = 2;
/// A short queue repays its planning only if its tensors have this size.
constexpr std::size_t least_early_bytes = std::size_t{32} << 20;
constexpr std::size_t most_uploaded_bytes = std::size_t{64} << 20;

std::atomic<std::uint64_t> last_queue_number{0};

/// Whether this thread is running a queue, and so holds its lock.
constinit thread_local bool is_running = false;

bool is_pending_outcome(const Lazy& tensor) { return tensor.is_outcome && tensor.is_pending(); }

std::size_t last_slot_of(const Lazy& tensor) {
  return tensor.last_slot.load(std::memory_order_relaxed) & 0xFFFFFFFFU;
}

[[gnu::noinline]] bool needs_inputs_in_memory(const ops::Call& call, std::span<const ops::Handle> inputs) {
  return !fits_in_nest(call.op) && !ends_nest(call, inputs.size()) && !FewRows::of(call.op, specs_of(inputs));
}

bool is_asynchronous(Executor& device) {
  const runtime::Engine* const engine = runtime::find_engine(device);
  return engine != nullptr && !engine->traits().synchronous;
}

[[noreturn]] void refuse_reentry() {
  fail("fusion: an optimization must use tensors of the backend below the fusion, not fused ones");
}

std::scoped_lock<Mutex> lock_outside_run(Mutex& mutex) {
  if (is_running) refuse_reentry();
  return std::scoped_lock(mutex);
}

}  // namespace

void Lazy::resolve() const {
  if (Queue* const pending_in = queue.load(std::memory_order_acquire)) pending_in->flush();
}

ops::Handle Lazy::or_else(const ops::Handle& previous, runtime::OnFailure on_failure) {
  Queue* const pending_in = queue.load(std::memory_order_acquire);
  if (pending_in == nullptr) return {};
  if (lazy_of(previous).queue.load(std::memory_order_acquire) != pending_in) lazy_of(previous).resolve();
  return pending_in->add_update(previous, *this, on_failure);
}

Queue::Queue(Executor& below, PlanCache& cache)
    : below_(below),
      cache_(cache),
      number_(++last_queue_number),
      is_asynchronous_(is_asynchronous(below)),
      enough_ops_(enough_queued_ops) {}

[[gnu::noinline]] bool Queue::ends_before(const ops::Call& call, std::span<const ops::Handle> inputs) {
  if (work_.ops.size() >= most_queued_ops) return true;
  if (!needs_inputs_in_memory(call, inputs)) return false;
  if (work_.ops.size() >= enough_queued_ops) return true;
  enough_ops_ = std::min(enough_ops_ * queue_growth, enough_queued_ops);
  // A recording is compared with the next, and a reproducible sum must not depend on earlier waits.
  if (modes_.trace != nullptr || precision_.is_deterministic) return false;
  std::size_t bytes = 0;
  for (const Work::Slot& slot : work_.slots) bytes += slot.tensor->spec().bytes();
  return bytes >= least_early_bytes;
}

[[gnu::flatten]] Handles Queue::push(const ops::Call& call, std::span<ops::Handle> inputs, bool may_flush) {
  const auto lock = lock_outside_run(mutex_);
  const runtime::Precision precision = runtime::Precision::current();
  const bool is_full = may_flush && work_.ops.size() >= enough_ops_ && ends_before(call, inputs);
  // A cell's value must be committed before a part of it can be written in place.
  const bool needs_commit =
      !work_.updates.empty() && runtime::writes_part(call.op) && is_pending_outcome(lazy_of(inputs[0]));
  if (modes_ != runtime::thread_modes || precision_ != precision || is_full || needs_commit) {
    run();
    modes_ = runtime::thread_modes;
    precision_ = precision;
  }
  SmallVector<std::size_t, 3> slots;
  for (ops::Handle& input : inputs) {
    const std::size_t slot = slot_of(input);
    slots.push_back(work_.slots[slot].widening ? widened_for(call.op, slot) : slot);
  }
  if (is_estimating && slots.size() == 1) return append_estimate(call, slots[0]);
  return append(call, std::move(slots));
}

std::size_t Queue::producer_of(std::size_t slot) const {
  const auto next = std::ranges::upper_bound(work_.ops, slot, {}, &Work::Op::first_result);
  return static_cast<std::size_t>(next - work_.ops.begin()) - 1;
}

// Where the slice is of a large pointwise convolution that has yet to run, this convolves the sliced input
// instead. One that may take a prologue gains more from that, which a slice of its input would prevent.
[[gnu::noinline]] Handles Queue::append_estimate(const ops::Call& slice, std::size_t slot) {
  // Under `vmap` the samples lie along another axis.
  const auto* const op = std::get_if<ops::Slice>(&slice.op);
  if (work_.slots[slot].is_input || op == nullptr || op->axis != 0) return append(slice, {slot});
  const Work::Op conv = work_.ops[producer_of(slot)];
  if (!std::holds_alternative<ops::Conv>(conv.call.op) || !takes_epilogue(conv.call) ||
      !is_matrix_product(conv.call.op) || takes_prologue(conv.call) || !repays_fusing(conv.call.results[0]) ||
      !any_has(cache_.providers(), &BuiltinProvider::Traits::follows_products))
    return append(slice, {slot});
  const TensorSpec& images = work_.slots[conv.inputs[0]].tensor->spec();
  append({slice.op, {{with_size(images.shape, 0, slice.results[0].shape[0]), images.dtype}}},
         {conv.inputs[0]});
  SmallVector<std::size_t, 3> operands = conv.inputs;
  operands[0] = work_.slots.size() - 1;
  return append({conv.call.op, slice.results}, std::move(operands));
}

Handles Queue::append(const ops::Call& call, SmallVector<std::size_t, 3> inputs) {
  Work::Op& op = work_.ops.emplace_back(call);
  op.inputs = std::move(inputs);
  op.first_result = work_.slots.size();
  Handles results;
  for (const TensorSpec& spec : call.results)
    add_slot(results.emplace_back(Ref<Lazy>::make(spec, *this)), false);

  const auto* const map = std::get_if<ops::Map>(&call.op);
  if (map != nullptr && map->fn == ops::Fn::copy && !op.inputs.empty() &&
      size_of(map->dtype) > size_of(work_.slots[op.inputs[0]].tensor->dtype())) {
    work_.slots.back().widening = {work_.ops.size() - 1, false};
  }
  return results;
}

// Each reader that can fuse with a widening cast gets its own copy of the cast. A cast that two groups shared
// would be stored, though its source takes less memory.
[[gnu::noinline]] std::size_t Queue::widened_for(const ops::Op& reader, std::size_t slot) {
  Work::Slot::Widening& widening = *work_.slots[slot].widening;
  if (!std::exchange(widening.is_read, true) || !fits_in_nest(reader) || is_view(reader) || has_table(reader))
    return slot;
  const Work::Op cast = work_.ops[widening.op];
  append(cast.call, cast.inputs);
  return work_.slots.size() - 1;
}

// A tensor must have one slot however often it is read: which op reads which tensor is part of the structure.
std::size_t Queue::slot_of(ops::Handle& input) {
  if (is_pending_outcome(lazy_of(input))) return last_slot_of(lazy_of(input));
  const std::vector<Work::Slot>& slots = work_.slots;
  const std::uint64_t last = lazy_of(input).last_slot.load(std::memory_order_relaxed);
  std::size_t slot = last & 0xFFFFFFFFU;
  if (last != 0 && last >> 32 != number_)
    slot = static_cast<std::size_t>(std::ranges::find(slots, input, &Work::Slot::tensor) - slots.begin());
  return slot < slots.size() && slots[slot].tensor == input ? slot : add_slot(std::move(input), true);
}

std::size_t Queue::add_slot(ops::Handle tensor, bool is_input) {
  const std::size_t slot = work_.slots.size();
  lazy_of(tensor).last_slot.store(number_ << 32 | slot, std::memory_order_relaxed);
  work_.slots.emplace_back(std::move(tensor), is_input);
  return slot;
}

[[gnu::flatten]] ops::Handle Queue::add_update(const ops::Handle& previous, Lazy& next,
                                               runtime::OnFailure on_failure) {
  const auto lock = lock_outside_run(mutex_);
  if (!next.is_pending()) return {};
  if (previous.get() == &next) return previous;
  const std::size_t slot = last_slot_of(next);
  const auto outcome = Ref<Lazy>::make(next.spec(), *this);
  outcome->is_outcome = true;
  outcome->last_slot.store(number_ << 32 | slot, std::memory_order_relaxed);
  work_.updates.push_back({outcome, previous, work_.slots[slot].tensor, producer_of(slot), slot,
                           on_failure == runtime::OnFailure::revert});
  return outcome;
}

void Queue::note_upload(std::size_t bytes) {
  const auto lock = lock_outside_run(mutex_);
  if (uploaded_bytes_ + bytes > most_uploaded_bytes) run();
  uploaded_bytes_ += bytes;
}

[[gnu::flatten]] void Queue::flush() {
  const auto lock = lock_outside_run(mutex_);
  run();
}

void Queue::flush_if_full() {
  const auto lock = lock_outside_run(mutex_);
  if (work_.ops.size() >= most_queued_ops) run();
}

[[gnu::flatten]] std::exception_ptr Queue::flush_and_take_error() {
  const auto lock = lock_outside_run(mutex_);
  run();
  if (is_asynchronous_) enough_ops_ = first_queued_ops;
  return std::exchange(error_, nullptr);
}

void Queue::drop_leftovers() {
  const std::scoped_lock lock(mutex_);
  error_ = nullptr;
  const auto is_wanted = [](const Work::Slot& slot) { return !slot.is_input && !slot.tensor.unique(); };
  if (std::ranges::none_of(work_.slots, is_wanted)) clear();
}

[[gnu::noinline]] const PlanChoice& Queue::plan() {
  const std::uint64_t generation = cache_.generation();
  try {
    const std::span<const std::uint64_t> structure = encode(work_, encoding_);
    if (!std::ranges::equal(structure, last_.structure) || generation != last_.generation ||
        !last_.choice.is_exact) {
      last_.structure.assign(structure.begin(), structure.end());
      // A recording is compared with the next, and a reproducible sum must not depend on earlier sizes.
      last_.choice =
          cache_.plan_for(work_, last_.structure, modes_.trace != nullptr || precision_.is_deterministic);
      last_.generation = generation;
    }
    if (runtime::is_logging() && !last_.choice.plan->is_logged.exchange(true))
      runtime::write_log(describe(*last_.choice.plan, work_));
  } catch (...) {
    // A provider's error is reported, but the ops can run without it.
    if (!error_) error_ = std::current_exception();
    last_.structure.clear();
    last_.choice = {make_plan(work_, {})};
  }
  return last_.choice;
}

[[gnu::noinline, gnu::flatten]] void Queue::run() {
  uploaded_bytes_ = 0;
  if (work_.ops.empty()) return;
  if (!work_.updates.empty()) prepare_updates(work_);
  for (Work::Slot& slot : work_.slots) {
    Lazy& tensor = lazy_of(slot.tensor);
    slot.is_held = !slot.tensor.unique();
    if (!slot.is_input) continue;
    slot.value = slot.is_held ? ops::Handle(tensor.value) : std::move(tensor.value);
    if (tensor.failure) slot.failure = tensor.failure;
  }

  const runtime::ScopedModes modes(modes_);
  const ScopedValue precision(runtime::queued_precision, precision_);
  const ScopedValue running(is_running, true);
  const ScopedValue as_queued(autocast_mode, std::nullopt);
  const auto note = [&](std::exception_ptr error) {
    if (!error_) error_ = std::move(error);
  };
  const bool is_lone = work_.ops.size() == 1 && !cache_.plans_lone_ops() &&
                       !std::holds_alternative<Fused>(work_.ops[0].call.op) &&
                       !ops::is_composite(work_.ops[0].call.op);
  note(is_lone ? run_lone_op(work_, below_, cache_) : run_plan(plan(), work_, below_, cache_));

  for (Work::Slot& slot : work_.slots) {
    if (slot.failure && modes_.trace != nullptr) modes_.trace->abandon();
    if (slot.is_input || !slot.is_held) continue;
    Lazy& tensor = lazy_of(slot.tensor);
    tensor.value = std::move(slot.value);
    if (slot.failure) tensor.failure = slot.failure;
    tensor.queue.store(nullptr, std::memory_order_release);
  }
  if (!work_.updates.empty()) note(finish_updates(work_, below_));
  clear();
}

void Queue::clear() {
  work_.updates.clear();
  work_.ops.clear();
  work_.slots.clear();
}

}  // namespace kiln::detail::fusion
