#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <utility>

namespace kiln::detail {

/// A thread-safe map for things that are made once and looked up on every op. A lookup takes no lock, and
/// a value never moves. Two threads that miss at once may both make a value; one of the two is kept.
template <class Key, class Value, std::size_t Buckets = 1024>
class AppendOnlyMap {
 public:
  AppendOnlyMap() = default;
  AppendOnlyMap(const AppendOnlyMap&) = delete;
  AppendOnlyMap& operator=(const AppendOnlyMap&) = delete;
  ~AppendOnlyMap() {
    for (const std::atomic<Entry*>& bucket : buckets_) {
      for (Entry* entry = bucket.load(); entry != nullptr;) delete std::exchange(entry, entry->next);
    }
  }

  Value* find(const Key& key, std::size_t hash) {
    Entry* const found = find(buckets_[hash % Buckets].load(std::memory_order_acquire), key, hash);
    return found != nullptr ? &found->value : nullptr;
  }

  /// The value under `key`, from `make()` if there is none yet. Equal keys must have equal hashes.
  template <class Make>
  Value& find_or_make(const Key& key, std::size_t hash, const Make& make) {
    std::atomic<Entry*>& bucket = buckets_[hash % Buckets];
    Entry* head = bucket.load(std::memory_order_acquire);
    if (Entry* const found = find(head, key, hash)) return found->value;

    auto* const made = new Entry{hash, head, key, make()};
    while (!bucket.compare_exchange_weak(head, made, std::memory_order_acq_rel)) {
      if (Entry* const found = find(head, key, hash)) {
        delete made;
        return found->value;
      }
      made->next = head;
    }
    return made->value;
  }

 private:
  struct Entry {
    std::size_t hash;
    Entry* next;
    Key key;
    Value value;
  };

  static Entry* find(Entry* entry, const Key& key, std::size_t hash) {
    while (entry != nullptr && (entry->hash != hash || !(entry->key == key))) entry = entry->next;
    return entry;
  }

  std::array<std::atomic<Entry*>, Buckets> buckets_{};
};

}  // namespace kiln::detail
