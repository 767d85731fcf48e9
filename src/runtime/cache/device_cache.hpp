#pragma once

#include <cstddef>
#include <memory>
#include <unordered_set>
#include <utility>

#include "core/bounded_cache.hpp"
#include "core/scoped_value.hpp"

namespace kiln::detail::runtime {

/// The cached kernels and plans that recorded launches refer to, which must outlive their recording.
class Pins {
 public:
  /// Pins every value that this thread gets from a `DeviceCache` while the scope lives.
  class Scope : ScopedValue<Pins*> {
   public:
    [[nodiscard]] explicit Scope(Pins& pins);
  };

  /// The pins of this thread's innermost scope, else of the command graph that it is building, else null.
  static Pins* current();

  void add(std::shared_ptr<const void> value) { values_.insert(std::move(value)); }

 private:
  std::unordered_set<std::shared_ptr<const void>> values_;
};

/// A cache of what launches need, such as kernels. A caller holds a value until its launch is queued, a
/// recording pins the value, and the value's destructor waits for the queued work.
template <class Key, class Value>
class DeviceCache {
 public:
  explicit DeviceCache(std::size_t capacity) : cache_(capacity) {}

  /// `BoundedCache::find`, which also pins the value during a recording.
  std::shared_ptr<Value> find(const Key& key, std::size_t hash) {
    std::shared_ptr<Value> value = cache_.find(key, hash);
    if (Pins* const pins = Pins::current(); pins != nullptr && value) pins->add(value);
    return value;
  }
  template <class Make>
  std::shared_ptr<Value> find_or_make(const Key& key, std::size_t hash, const Make& make) {
    if (std::shared_ptr<Value> found = find(key, hash)) return found;
    std::shared_ptr<Value> value = cache_.insert(key, hash, make());
    // An eviction waits for the device, which a recording cannot, so it is left to a later call.
    if (Pins* const pins = Pins::current()) {
      pins->add(value);
    } else {
      cache_.trim();
    }
    return value;
  }

  /// Drops every entry that nothing else keeps.
  void clear() { cache_.clear(); }
  std::size_t bytes() const { return cache_.bytes(); }

 private:
  BoundedCache<Key, Value> cache_;
};

}  // namespace kiln::detail::runtime
