#include "fusion/queue.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "fusion/run_plan.hpp"
#include "runtime/log.hpp"
#include "runtime/trace.hpp"

namespace kiln::detail::fusion {
namespace {

constexpr std::size_t most_queued_ops = 1024;
constexpr std::size_t most_uploaded_bytes = std::size_t{64} << 20;

std::atomic<std::uint64_t> last_queue_number{0};

/// Whether this thread is running a queue, and so holds its lock.
constinit thread_local bool is_running = false;

std::unique_lock<std::mutex> lock_outside_run(std::mutex& mutex) {
  if (is_running)
    fail("fusion: an optimization must use tensors of the backend below the fusion, not fused ones");
  return std::unique_lock(mutex);
}

}  // namespace

void Lazy::resolve() const {
  if (Queue* const pending_in = queue.load(std::memory_order_acquire)) pending_in->flush();
}

Queue::Queue(Executor& below, PlanCache& cache)
    : below_(below), cache_(cache), number_(++last_queue_number) {}

Handles Queue::push(const ops::Call& call, std::span<ops::Handle> inputs, bool may_flush) {
  const auto lock = lock_outside_run(mutex_);
  const runtime::Precision precision = runtime::Precision::current();
  if (modes_ != runtime::thread_modes || precision_ != precision ||
      (may_flush && work_.ops.size() >= most_queued_ops)) {
    run();
    modes_ = runtime::thread_modes;
    precision_ = precision;
  }
  Work::Op& op = work_.ops.emplace_back(call);
  for (ops::Handle& input : inputs) op.inputs.push_back(slot_of(std::move(input)));
  op.first_result = tensors_.size();
  Handles results;
  for (const TensorSpec& spec : call.results)
    results.push_back(tensors_[add_slot(Ref<Lazy>::make(spec, *this), false)]);
  return results;
}

// A tensor must have one slot however often it is read: which op reads which tensor is part of the structure.
std::size_t Queue::slot_of(ops::Handle input) {
  Ref<Lazy> tensor = Ref<Lazy>::downcast(std::move(input));
  const std::uint64_t last = tensor->last_slot.load(std::memory_order_relaxed);
  std::size_t slot = last & 0xFFFFFFFFU;
  if (last != 0 && last >> 32 != number_)
    slot = static_cast<std::size_t>(std::ranges::find(tensors_, tensor) - tensors_.begin());
  return slot < tensors_.size() && tensors_[slot] == tensor ? slot : add_slot(std::move(tensor), true);
}

std::size_t Queue::add_slot(Ref<Lazy> tensor, bool is_input) {
  tensor->last_slot.store(number_ << 32 | tensors_.size(), std::memory_order_relaxed);
  Work::Slot& slot = work_.slots.emplace_back();
  slot.spec = &tensor->spec();
  slot.is_input = is_input;
  tensors_.push_back(std::move(tensor));
  return tensors_.size() - 1;
}

void Queue::note_upload(std::size_t bytes) {
  const auto lock = lock_outside_run(mutex_);
  if (uploaded_bytes_ + bytes > most_uploaded_bytes) run();
  uploaded_bytes_ += bytes;
}

void Queue::flush() {
  const auto lock = lock_outside_run(mutex_);
  run();
}

void Queue::flush_if_full() {
  const auto lock = lock_outside_run(mutex_);
  if (work_.ops.size() >= most_queued_ops) run();
}

std::exception_ptr Queue::flush_and_take_error() {
  const auto lock = lock_outside_run(mutex_);
  run();
  return std::exchange(error_, nullptr);
}

void Queue::drop_leftovers() {
  const std::scoped_lock lock(mutex_);
  error_ = nullptr;
  for (std::size_t slot = 0; slot < tensors_.size(); ++slot) {
    if (!work_.slots[slot].is_input && !tensors_[slot].unique()) return;
  }
  clear();
}

const Plan& Queue::plan() {
  const std::uint64_t generation = cache_.generation();
  try {
    encode(work_, structure_);
    if (structure_ != last_.structure || generation != last_.generation) {
      last_.plan = cache_.plan_for(work_, structure_);
      last_.generation = generation;
      std::swap(last_.structure, structure_);
    }
    if (runtime::is_logging() && !last_.plan->is_logged.exchange(true))
      runtime::write_log(describe(*last_.plan, work_));
  } catch (...) {
    // A provider's error is reported, but the ops can run without it.
    if (!error_) error_ = std::current_exception();
    last_.structure.clear();
    last_.plan = make_plan(work_, {});
  }
  return *last_.plan;
}

void Queue::run() {
  uploaded_bytes_ = 0;
  if (work_.ops.empty()) return;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    Work::Slot& slot = work_.slots[i];
    Lazy& tensor = *tensors_[i];
    slot.is_held = !tensors_[i].unique();
    if (!slot.is_input) continue;
    slot.value = slot.is_held ? ops::Handle(tensor.value) : std::move(tensor.value);
    if (tensor.failure) slot.failure = tensor.failure;
  }

  {
    const runtime::ScopedModes modes(modes_);
    const ScopedValue precision(runtime::queued_precision, precision_);
    const ScopedValue running(is_running, true);
    if (std::exception_ptr error = run_plan(plan(), work_, below_, cache_); error && !error_)
      error_ = std::move(error);
  }

  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    Work::Slot& slot = work_.slots[i];
    if (slot.failure && modes_.trace != nullptr) modes_.trace->abandon();
    if (slot.is_input || !slot.is_held) continue;
    tensors_[i]->value = std::move(slot.value);
    if (slot.failure) tensors_[i]->failure = slot.failure;
    tensors_[i]->queue.store(nullptr, std::memory_order_release);
  }
  clear();
}

void Queue::clear() {
  work_.ops.clear();
  work_.slots.clear();
  tensors_.clear();
}

}  // namespace kiln::detail::fusion
