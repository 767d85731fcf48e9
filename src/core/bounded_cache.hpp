#pragma once

#include <cstddef>
#include <iterator>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "core/fork.hpp"

namespace kiln::detail {

/// The bytes that a vector's elements take, not counting what they point to.
template <class T>
std::size_t heap_bytes(const std::vector<T>& elements) {
  constexpr std::size_t allocator_overhead = 16;
  return elements.capacity() == 0 ? 0 : elements.capacity() * sizeof(T) + allocator_overhead;
}

/// A value for a cache, and about how many bytes it and its key keep in use.
template <class Value>
struct CacheEntry {
  std::shared_ptr<Value> value;
  std::size_t bytes;
};

/// A thread-safe LRU cache with a capacity in bytes. Values are shared, so an evicted value lives on for its
/// users. No value is made or destroyed under the lock. Equal keys must have equal hashes.
template <class Key, class Value>
class BoundedCache {
 public:
  explicit BoundedCache(std::size_t capacity) : capacity_(capacity) {}

  std::shared_ptr<Value> find(const Key& key, std::size_t hash) {
    const std::scoped_lock lock(mutex_);
    return touch(key, hash);
  }

  /// Inserts `made` unless another thread was first, and returns the value under `key`. Evicts nothing.
  std::shared_ptr<Value> insert(const Key& key, std::size_t hash, const CacheEntry<Value>& made) {
    const std::scoped_lock lock(mutex_);
    if (std::shared_ptr<Value> found = touch(key, hash)) return found;
    Entries fresh{{key, hash, made.value, made.bytes + sizeof(Entry) + index_bytes}};
    index_.emplace(hash, fresh.begin());
    bytes_ += fresh.front().bytes;
    entries_.splice(entries_.begin(), fresh);
    return made.value;
  }

  /// The value under `key`, from the `CacheEntry` that `make()` returns if there is none.
  template <class Make>
  std::shared_ptr<Value> find_or_make(const Key& key, std::size_t hash, const Make& make) {
    if (std::shared_ptr<Value> found = find(key, hash)) return found;
    std::shared_ptr<Value> value = insert(key, hash, make());
    trim();
    return value;
  }

  /// If the cache is over capacity, shrinks it to three quarters of capacity in one go, since destroying a
  /// value may wait for a device. The most recent entry stays, however large it is.
  void trim() {
    Entries evicted;
    const std::scoped_lock lock(mutex_);
    if (bytes_ <= capacity_) return;
    while (bytes_ > capacity_ - capacity_ / 4 && entries_.size() > 1) {
      const auto oldest = std::prev(entries_.end());
      auto indexed = index_.equal_range(oldest->hash).first;
      while (indexed->second != oldest) ++indexed;
      index_.erase(indexed);
      bytes_ -= oldest->bytes;
      evicted.splice(evicted.end(), entries_, oldest);
    }
  }

  void clear() {
    Entries evicted;
    const std::scoped_lock lock(mutex_);
    evicted.swap(entries_);
    index_.clear();
    bytes_ = 0;
  }

  std::size_t bytes() const {
    const std::scoped_lock lock(mutex_);
    return bytes_;
  }

  /// All values, the most recently used first.
  std::vector<std::shared_ptr<Value>> values() const {
    const std::scoped_lock lock(mutex_);
    std::vector<std::shared_ptr<Value>> all;
    all.reserve(entries_.size());
    for (const Entry& entry : entries_) all.push_back(entry.value);
    return all;
  }

 private:
  struct Entry {
    Key key;
    std::size_t hash;
    std::shared_ptr<Value> value;
    std::size_t bytes;
  };
  using Entries = std::list<Entry>;

  /// The approximate overhead of the list and the index for each entry.
  static constexpr std::size_t index_bytes = 80;

  std::shared_ptr<Value> touch(const Key& key, std::size_t hash) {
    for (auto [indexed, end] = index_.equal_range(hash); indexed != end; ++indexed) {
      if (!(indexed->second->key == key)) continue;
      entries_.splice(entries_.begin(), entries_, indexed->second);
      return entries_.front().value;
    }
    return nullptr;
  }

  mutable Mutex mutex_;
  const std::size_t capacity_;
  std::size_t bytes_ = 0;
  /// Ordered from the most to the least recently used.
  Entries entries_;
  std::unordered_multimap<std::size_t, typename Entries::iterator> index_;
};

}  // namespace kiln::detail
