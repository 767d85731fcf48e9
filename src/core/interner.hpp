#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "core/fork.hpp"

namespace kiln::detail {

/// Gives equal values one address for as long as any of them is in use, and keeps none alive itself. The
/// interner is thread-safe, and must outlive its values.
template <class T>
class Interner {
 public:
  /// Returns the live value with this hash that `is_equal` accepts, or else adopts `make()`'s `unique_ptr`.
  template <class IsEqual, class Make>
  std::shared_ptr<const T> intern(std::size_t hash, const IsEqual& is_equal, const Make& make) {
    const std::scoped_lock lock(mutex_);
    for (auto [entry, end] = entries_.equal_range(hash); entry != end; ++entry) {
      if (!is_equal(*entry->second.address)) continue;
      if (std::shared_ptr<const T> living = entry->second.owner.lock()) return living;
    }
    std::shared_ptr<const T> made(make().release(), [this, hash](const T* value) {
      forget(hash, value);
      delete value;
    });
    entries_.emplace(hash, Entry{made.get(), made});
    return made;
  }

 private:
  struct Entry {
    /// Valid even after `owner` has expired, since an entry is erased before its value is destroyed.
    const T* address;
    std::weak_ptr<const T> owner;
  };

  void forget(std::size_t hash, const T* value) {
    const std::scoped_lock lock(mutex_);
    for (auto [entry, end] = entries_.equal_range(hash); entry != end; ++entry) {
      if (entry->second.address != value) continue;
      entries_.erase(entry);
      return;
    }
  }

  /// Recursive, since a value whose insertion throws is destroyed under the lock.
  RecursiveMutex mutex_;
  std::unordered_multimap<std::size_t, Entry> entries_;
};

}  // namespace kiln::detail
