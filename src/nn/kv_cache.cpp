#include "kiln/nn/kv_cache.hpp"

#include <array>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "nn/tracking.hpp"

namespace kiln::detail {

AnyKvCache::AnyKvCache(std::int64_t capacity) : capacity_(capacity) {
  if (capacity < 1) fail("KvCache: expected a positive capacity, got {}", capacity);
}

AnyKvCache::AnyKvCache(const AnyKvCache& other) : capacity_(other.capacity_), length_(other.length_) {
  for (const AnyCell& cell : other.cells_) cells_.emplace_back(cell.value());
}

void AnyKvCache::truncate(std::int64_t length) {
  if (length < 0 || length > length_.get())
    fail("KvCache: cannot truncate {} positions to {}", length_.get(), length);
  length_.set(length);
}

std::pair<AnyTensor, AnyTensor> AnyKvCache::append(const AnyTensor& keys, const AnyTensor& values) {
  if (keys.rank() < 2 || values.rank() < 2 || keys.shape()[-2] != values.shape()[-2])
    fail("KvCache: expected keys and values [..., T, features], got {} and {}", keys.shape(), values.shape());
  const std::int64_t start = length_.get();
  const std::int64_t end = start + keys.shape()[-2];
  if (end > capacity_)
    fail("KvCache: {} more positions after {} exceed the capacity of {}", end - start, start, capacity_);

  const std::array parts{keys, values};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    Executor& executor = parts[i].executor();
    const TensorSpec spec{with_size(parts[i].shape(), -2, capacity_), parts[i].dtype()};
    if (i == cells_.size()) cells_.emplace_back(full(executor, spec, 0));
    const AnyTensor held = cells_[i].value();
    if (held.spec() == spec && &held.executor() == &executor) continue;
    if (start > 0) {
      fail("KvCache: it holds {} {} on {}, and cannot take {} {} on {}; clear it first", held.dtype(),
           held.shape(), held.executor().name(), spec.dtype, parts[i].shape(), executor.name());
    }
    cells_[i].set(full(executor, spec, 0));
  }
  for (std::size_t i = 0; i < parts.size(); ++i) {
    // The cell lets go meanwhile, so that the op has the last reference.
    AnyTensor all = start == 0 ? detached(cells_[i].value()) : cells_[i].value();
    cells_[i].set(parts[i]);
    cells_[i].set(slice_scatter(std::move(all), parts[i], -2, start, end, 1));
  }
  length_.set(end);
  return {slice(cells_[0].value(), -2, 0, end, 1), slice(cells_[1].value(), -2, 0, end, 1)};
}

}  // namespace kiln::detail
