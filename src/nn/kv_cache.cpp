#include "kiln/nn/kv_cache.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "nn/tracking.hpp"
#include "ops/encoded.hpp"
#include "ops/scopes.hpp"
#include "runtime/graph/trace.hpp"
#include "runtime/modes.hpp"
#include "runtime/stack.hpp"
#include "tensor/cell_state.hpp"

// A failed append corrupts only positions past `good_length_`. So unlike other cells, the cache needs no
// rollback on the device, and only resets its length.
namespace kiln::detail {
namespace {

/// Whether the captured call that this thread is in has computed the value.
bool is_of_this_call(const AnyTensor& value) {
  const runtime::Trace* const trace = runtime::thread_modes.trace;
  if (trace == nullptr) return false;
  const runtime::Array* const array = runtime::computed_array(value);
  return runtime::is_queued(value) || (array != nullptr && trace->has_made(*array));
}

void write(const AnyCell& cell, const AnyTensor& part, std::int64_t start) {
  // A cell would drop the derivatives of a transform.
  if (part.is_encoded()) Encoded::of(part).refuse_handle();
  AnyTensor all = start == 0 ? detached(cell.value()) : cell.value();
  const std::int64_t end = start + part.shape()[-2];
  if (!fuses(part.executor())) {
    // The cell drops its reference to `all`, so that the scatter can write in place.
    cell.set(part);
    try {
      if (runtime::memory_for_update(all)) cell.set(all);
    } catch (const OutOfMemory&) {
      cell.set(all);
      throw;
    }
    return cell.set(slice_scatter(std::move(all), part, -2, start, end, 1));
  }
  const AnyTensor next = slice_scatter(all, part, -2, start, end, 1);
  const AnyTensor kept = runtime::outcome_of_update(all, next, runtime::OnFailure::keep_aside);
  cell.set(is_tracked(next) ? autodiff::make_variable(next.executor(), autodiff::variable_of(kept).value,
                                                      autodiff::variable_of(next).edge)
                            : kept);
}

}  // namespace

AnyKvCache::AnyKvCache(std::int64_t capacity) : capacity_(capacity) {
  if (capacity < 1) fail("KvCache: expected a positive capacity, got {}", capacity);
}

AnyKvCache::AnyKvCache(const AnyKvCache& other)
    : capacity_(other.capacity_), length_(other.length_), good_length_(other.good_length_) {
  for (const AnyCell& cell : other.cells_) add_cell(cell.value());
}

void AnyKvCache::add_cell(const AnyTensor& value) { LockedCell(cells_.emplace_back(value)).keep_failures(); }

bool AnyKvCache::undo_failure(Wait wait) const {
  const auto has_failed = [&](const AnyCell& cell) {
    const AnyTensor value = LockedCell(cell).value();
    if (is_of_this_call(value)) return false;
    if (wait == Wait::yes) return !runtime::has_succeeded(value);
    return !runtime::is_queued(value) && runtime::is_known_to_have_failed(value);
  };
  if (std::ranges::none_of(cells_, has_failed)) return false;

  // Abandon the capture, or its replays would roll the length back too.
  if (runtime::Trace* const trace = runtime::thread_modes.trace) trace->abandon();
  length_.set(std::min(length_.get(), good_length_.get()));
  for (const AnyCell& cell : cells_) {
    LockedCell locked(cell);
    const AnyTensor failed = locked.value();
    AnyTensor kept = runtime::salvage(failed);
    if (!kept.defined()) length_.set(0);
    locked.set(kept.defined() ? kept : full(failed.executor(), failed.spec(), 0));
  }
  return true;
}

std::int64_t AnyKvCache::length() const {
  undo_failure(Wait::no);
  return length_.get();
}

void AnyKvCache::truncate(std::int64_t length) {
  if (length < 0 || length > this->length())
    fail("KvCache: cannot truncate {} positions to {}", length_.get(), length);
  length_.set(length);
}

std::pair<AnyTensor, AnyTensor> AnyKvCache::append(const AnyTensor& keys, const AnyTensor& values) {
  if (keys.rank() < 2 || values.rank() < 2 || keys.shape()[-2] != values.shape()[-2])
    fail("KvCache: expected keys and values [..., T, features], got {} and {}", keys.shape(), values.shape());
  // The caller may have used the length that the failed append left, so `sync` reports the failure now.
  if (undo_failure(Wait::yes)) keys.executor().sync();
  const std::int64_t start = length_.get();
  const std::int64_t end = start + keys.shape()[-2];
  if (end > capacity_)
    fail("KvCache: {} more positions after {} exceed the capacity of {}", end - start, start, capacity_);

  if (cells_.empty() || !is_of_this_call(LockedCell(cells_[0]).value()) || start < good_length_.get())
    good_length_.set(start);
  const std::array parts{keys, values};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    Executor& executor = parts[i].executor();
    const TensorSpec spec{with_size(parts[i].shape(), -2, capacity_), parts[i].dtype()};
    if (i == cells_.size()) add_cell(full(executor, spec, 0));
    const AnyTensor held = cells_[i].value();
    if (held.spec() == spec && &held.executor() == &executor) continue;
    if (start > 0) {
      fail("KvCache: it holds {} {} on {}, and cannot take {} {} on {}; clear it first", held.dtype(),
           held.shape(), held.executor().name(), spec.dtype, parts[i].shape(), executor.name());
    }
    cells_[i].set(full(executor, spec, 0));
  }
  for (std::size_t i = 0; i < parts.size(); ++i) write(cells_[i], parts[i], start);
  length_.set(end);
  return {slice(cells_[0].value(), -2, 0, end, 1), slice(cells_[1].value(), -2, 0, end, 1)};
}

}  // namespace kiln::detail
