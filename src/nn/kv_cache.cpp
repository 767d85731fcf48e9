#include "kiln/nn/kv_cache.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/autocast.hpp"
#include "kiln/tensor/attention.hpp"
#include "nn/tracking.hpp"
#include "ops/along_axis.hpp"
#include "ops/encoded.hpp"
#include "ops/operators.hpp"
#include "ops/scopes.hpp"
#include "runtime/graph/trace.hpp"
#include "runtime/modes.hpp"
#include "runtime/stack.hpp"
#include "tensor/cell_state.hpp"

// A failed append corrupts only the unconfirmed positions. So unlike other cells, the cache needs no
// rollback on the device, and only resets its length.
namespace kiln::detail {
namespace {

/// The keys and the values come before it.
constexpr std::size_t lengths_cell = 2;

/// Whether the captured call that this thread is in has computed the value.
bool is_of_this_call(const AnyTensor& value) {
  const runtime::Trace* const trace = runtime::thread_modes.trace;
  if (trace == nullptr) return false;
  const runtime::Array* const array = runtime::computed_array(value);
  return runtime::is_queued(value) || (array != nullptr && trace->has_made(*array));
}

void replace(const AnyCell& cell, const AnyTensor& previous, const AnyTensor& next) {
  const AnyTensor kept = runtime::outcome_of_update(previous, next, runtime::OnFailure::keep_aside);
  cell.set(is_tracked(next) ? autodiff::make_variable(next.executor(), autodiff::variable_of(kept).value,
                                                      autodiff::variable_of(next).edge)
                            : kept);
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
  replace(cell, all, slice_scatter(all, part, -2, start, end, 1));
}

void check_heads(const AnyTensor& query, const AnyTensor& keys, const AnyTensor& values) {
  const auto fits = [](const Shape& q, const Shape& k, const Shape& v) {
    return q.rank() == 4 && k.rank() == 4 && v.rank() == 4 && k[1] > 0 && q[1] % k[1] == 0 &&
           with_size(q, 1, k[1]) == k && with_size(k, 3, v[3]) == v;
  };
  if (!fits(query.shape(), keys.shape(), values.shape())) {
    fail(
        "KvCache: expected a query [N, H, T, E], keys [N, G, T, E] and values [N, G, T, V], where G divides "
        "H, "
        "got {}, {} and {}",
        query.shape(), keys.shape(), values.shape());
  }
  if (!is_floating(query.dtype()) || keys.dtype() != query.dtype() || values.dtype() != query.dtype())
    fail("KvCache: expected one floating dtype, got {}, {} and {}", query.dtype(), keys.dtype(),
         values.dtype());
}

/// Whether the device has one kernel that finds the lengths, and writes to the cache in place.
bool has_kernel(const ops::CachedAttention& op, std::span<const AnyTensor> inputs) {
  Executor& executor = inputs[0].executor();
  runtime::Engine* const engine = runtime::find_engine(executor);
  SmallVector<const TensorSpec*, 8> specs;
  for (const AnyTensor& input : inputs) specs.push_back(&input.spec());
  return engine != nullptr && fuses(executor) && std::ranges::none_of(inputs, is_tracked) &&
         engine->driver().takes_whole(op, specs);
}

}  // namespace

AnyKvCache::AnyKvCache(std::int64_t capacity) : capacity_(capacity) {
  if (capacity < 1) fail("KvCache: expected a positive capacity, got {}", capacity);
}

AnyKvCache::AnyKvCache(const AnyKvCache& other)
    : capacity_(other.capacity_),
      length_(other.length_),
      is_ragged_(other.is_ragged_),
      shortfalls_(other.shortfalls_),
      unconfirmed_(other.unconfirmed_) {
  for (const AnyCell& cell : other.cells_) add_cell(cell.value());
  upload_lengths();
}

AnyKvCache::AnyKvCache(AnyKvCache&& other) noexcept : capacity_(other.capacity_) { *this = std::move(other); }

// A captured function that names either variable must record again.
AnyKvCache& AnyKvCache::operator=(AnyKvCache&& other) noexcept {
  if (this == &other) return *this;
  for (const AnyKvCache* cache : {this, &other}) {
    for (const AnyCell& cell : cache->cells_) LockedCell(cell).note_rebinding();
  }
  capacity_ = other.capacity_;
  length_ = std::move(other.length_);
  is_ragged_ = std::move(other.is_ragged_);
  shortfalls_ = std::exchange(other.shortfalls_, {});
  unconfirmed_ = std::move(other.unconfirmed_);
  cells_ = std::exchange(other.cells_, {});
  return *this;
}

void AnyKvCache::add_cell(const AnyTensor& value) { LockedCell(cells_.emplace_back(value)).keep_failures(); }

void AnyKvCache::add_lengths() {
  const AnyTensor keys = cells_[0].value();
  add_cell(full(keys.executor(), {keys.shape()[0], DType::i64}, length_.get()));
}

bool AnyKvCache::undo_failure(Wait wait) const {
  // A replay that threw has left the host's lengths as they were, but perhaps not the device's.
  if (cells_.size() > lengths_cell && LockedCell(cells_[lengths_cell]).is_interrupted()) upload_lengths();
  const auto has_failed = [&](const AnyCell& cell) {
    const AnyTensor value = LockedCell(cell).value();
    if (is_of_this_call(value)) return false;
    if (wait == Wait::yes) return !runtime::has_succeeded(value);
    return !runtime::is_queued(value) && runtime::is_known_to_have_failed(value);
  };
  if (std::ranges::none_of(cells_, has_failed)) return false;

  // Abandon the capture, or its replays would roll the length back too.
  if (runtime::Trace* const trace = runtime::thread_modes.trace) trace->abandon();
  length_.set(length_.get() - unconfirmed_.get());
  unconfirmed_.set(0);
  for (const AnyCell& cell : std::span(cells_).first(2)) {
    LockedCell locked(cell);
    const AnyTensor failed = locked.value();
    AnyTensor kept = runtime::salvage(failed);
    if (!kept.defined()) shorten(0);
    locked.set(kept.defined() ? kept : full(failed.executor(), failed.spec(), 0));
  }
  upload_lengths();
  return true;
}

std::int64_t AnyKvCache::length() const {
  undo_failure(Wait::no);
  return length_.get();
}

void AnyKvCache::shorten(std::int64_t length) const {
  const std::int64_t cut = length_.get() - length;
  // A replay would not change the shortfalls.
  if (runtime::Trace* const trace = runtime::thread_modes.trace; trace != nullptr && is_ragged_.get() != 0)
    trace->abandon();
  for (std::int64_t& shortfall : shortfalls_) shortfall = std::max<std::int64_t>(shortfall - cut, 0);
  if (std::ranges::count(shortfalls_, 0) == std::ssize(shortfalls_)) shortfalls_.clear();
  is_ragged_.set(shortfalls_.empty() ? 0 : 1);
  unconfirmed_.set(std::max<std::int64_t>(unconfirmed_.get() - cut, 0));
  length_.set(length);
}

void AnyKvCache::upload_lengths() const {
  if (cells_.size() <= lengths_cell) return;
  const AnyTensor keys = LockedCell(cells_[0]).value();
  const TensorSpec spec{keys.shape()[0], DType::i64};
  AnyTensor lengths = full(keys.executor(), spec, length_.get());
  if (is_ragged_.get() != 0)
    lengths = lengths - upload(keys.executor(), spec, DType::i64, std::as_bytes(std::span(shortfalls_)));
  cells_[lengths_cell].set(lengths);
}

void AnyKvCache::truncate(std::int64_t length) {
  if (length < 0 || length > this->length())
    fail("KvCache: cannot truncate {} positions to {}", length_.get(), length);
  shorten(length);
  upload_lengths();
}

void AnyKvCache::truncate_rows(const std::vector<std::int64_t>& lengths) {
  if (undo_failure(Wait::yes)) cells_[0].value().executor().sync();
  const Shape held = cells_.empty() ? Shape() : cells_[0].value().shape();
  if (held.rank() != 4 || std::ssize(lengths) != held[0] || lengths.empty())
    fail("KvCache: expected a length for each row of keys [N, G, T, features], got {} for {}", lengths.size(),
         held);
  for (std::size_t row = 0; row < lengths.size(); ++row) {
    const std::int64_t length = length_.get() - (shortfalls_.empty() ? 0 : shortfalls_[row]);
    if (lengths[row] < 0 || lengths[row] > length)
      fail("KvCache: cannot truncate the {} positions of row {} to {}", length, row, lengths[row]);
  }
  const std::int64_t longest = std::ranges::max(lengths);
  shortfalls_.clear();
  for (const std::int64_t length : lengths) shortfalls_.push_back(longest - length);
  is_ragged_.set(1);
  length_.set(longest);
  unconfirmed_.set(0);
  shorten(longest);
  if (cells_.size() == lengths_cell) add_lengths();
  upload_lengths();
}

void AnyKvCache::prepare(const AnyTensor& keys, const AnyTensor& values) {
  if (keys.rank() < 2 || values.rank() < 2 || keys.shape()[-2] != values.shape()[-2])
    fail("KvCache: expected keys and values [..., T, features], got {} and {}", keys.shape(), values.shape());
  // The caller may have used the length that the failed append left, so `sync` reports the failure now.
  if (undo_failure(Wait::yes)) keys.executor().sync();
  const std::array parts{&keys, &values};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    Executor& executor = parts[i]->executor();
    const TensorSpec spec{with_size(parts[i]->shape(), -2, capacity_), parts[i]->dtype()};
    if (i == cells_.size()) add_cell(full(executor, spec, 0));
    const AnyTensor held = cells_[i].value();
    if (held.spec() == spec && &held.executor() == &executor) continue;
    if (length_.get() > 0) {
      fail("KvCache: it holds {} {} on {}, and cannot take {} {} on {}; clear it first", held.dtype(),
           held.shape(), held.executor().name(), spec.dtype, parts[i]->shape(), executor.name());
    }
    cells_[i].set(full(executor, spec, 0));
    upload_lengths();
  }
}

void AnyKvCache::extend(std::int64_t count, const std::function<void()>& write_cells) {
  // All appends of one captured call fail together.
  const bool continues = is_of_this_call(LockedCell(cells_[0]).value());
  if (!length_.advance(count, capacity_))
    fail("KvCache: {} more positions after {} exceed the capacity of {}", count, length_.get(), capacity_);
  try {
    write_cells();
  } catch (...) {
    length_.set(length_.get() - count);
    throw;
  }
  unconfirmed_.set(continues ? unconfirmed_.get() + count : count);
}

std::pair<AnyTensor, AnyTensor> AnyKvCache::append(const AnyTensor& keys, const AnyTensor& values) {
  prepare(keys, values);
  if (is_ragged_.get() != 0)
    fail("KvCache: its rows have different lengths, so only attend can append to it");
  const std::int64_t start = length_.get();
  const std::int64_t end = start + keys.shape()[-2];
  extend(keys.shape()[-2], [&] {
    write(cells_[0], keys, start);
    write(cells_[1], values, start);
    upload_lengths();
  });
  return {slice(cells_[0].value(), -2, 0, end, 1), slice(cells_[1].value(), -2, 0, end, 1)};
}

AnyTensor AnyKvCache::attend(AnyTensor query, AnyTensor keys, AnyTensor values, std::optional<double> scale) {
  for (AnyTensor* input : {&query, &keys, &values}) *input = cast_down(decode(std::move(*input)));
  check_heads(query, keys, values);
  prepare(keys, values);
  if (cells_.size() == lengths_cell) add_lengths();
  const std::int64_t count = query.shape()[2];
  const ops::CachedAttention op{scale.value_or(1 / std::sqrt(static_cast<double>(query.shape()[3])))};
  AnyTensors inputs{query, keys, values, cells_[0].value(), cells_[1].value(), cells_[lengths_cell].value()};
  for (const AnyTensor& input : inputs) {
    if (input.is_encoded()) Encoded::of(input).refuse_handle();
  }
  const bool is_whole = has_kernel(op, inputs);
  if (!is_whole && is_ragged_.get() == 0) {
    inputs.clear();
    auto [all_keys, all_values] = append(keys, values);
    const std::int64_t cached = all_keys.shape()[2] - count;
    return attention(std::move(query), std::move(all_keys), std::move(all_values),
                     {{}, 0, /*is_causal=*/true, op.scale, /*groups_queries=*/true, cached});
  }
  AnyTensors results;
  extend(count, [&] {
    const AnyTensors previous{inputs[3], inputs[4], inputs[5]};
    results = is_whole ? run(query.executor(), op, inputs) : op.define(inputs);
    for (std::size_t i = 0; i < previous.size(); ++i) replace(cells_[i], previous[i], results[i + 1]);
  });
  return std::move(results[0]);
}

AnyTensor AnyKvCache::positions(const AnyTensor& tokens) const {
  if (tokens.rank() != 2) fail("KvCache: expected tokens [N, T], got {}", tokens.shape());
  if (undo_failure(Wait::yes)) tokens.executor().sync();
  Executor& executor = tokens.executor();
  const auto [rows, count] = std::pair(tokens.shape()[0], tokens.shape()[1]);
  AnyTensor starts = cells_.size() > lengths_cell ? cells_[lengths_cell].value() : AnyTensor();
  if (!starts.defined() || starts.shape()[0] != rows || &starts.executor() != &executor) {
    if (is_ragged_.get() != 0)
      fail("KvCache: it holds {} rows on {}, but the tokens are {} on {}", starts.shape()[0],
           starts.executor().name(), tokens.shape(), executor.name());
    starts = full(executor, {rows, DType::i64}, length_.get());
  }
  return unsqueeze(std::move(starts), 1) + iota(executor, count);
}

}  // namespace kiln::detail
