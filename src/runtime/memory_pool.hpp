#pragma once

#include <array>
#include <cstddef>
#include <mutex>
#include <string>
#include <vector>

#include "kiln/core/ref.hpp"
#include "kiln/runtime/stats.hpp"
#include "runtime/arena.hpp"

namespace kiln::detail::runtime {

class Driver;
class MemoryPool;
struct DeviceTraits;

/// Device memory from a pool, aligned to 256 bytes. It returns to the pool with its last reference.
class Buffer : public RefCounted {
 public:
  Buffer(MemoryPool& pool, std::size_t bytes);
  ~Buffer() override;

  std::byte* address() const { return block_->address; }

 private:
  MemoryPool& pool_;
  std::size_t bytes_;
  Arena::Block* block_;
};

/// Keeps a device's memory for reuse, since asking the device is slow and may wait for queued work. A freed
/// buffer can be handed out at once: the device runs its work in order.
class MemoryPool {
 public:
  MemoryPool(Driver& driver, const DeviceTraits& traits);
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  /// No buffer may outlive its pool.
  ~MemoryPool();

  /// Throws `OutOfMemory`.
  Ref<Buffer> allocate(std::size_t bytes) { return Ref<Buffer>::make(*this, bytes); }

  /// The counters of allocations and bytes.
  Stats stats() const;

 private:
  friend class Buffer;

  /// Powers of two from 256 bytes to 64 KiB. Blocks of these sizes skip the arenas' search and merging.
  static constexpr std::size_t size_classes = 9;

  Arena::Block* take(std::size_t bytes);
  void give_back(Arena::Block* block, std::size_t bytes);

  Arena::Block* carve(std::size_t bytes);
  bool grow(Arena& arena, std::size_t bytes);
  void release_free_segments();
  [[noreturn]] void refuse(std::size_t bytes) const;

  Driver& driver_;
  const DeviceTraits& traits_;
  mutable std::mutex mutex_;
  std::array<std::vector<Arena::Block*>, size_classes> recycled_;
  // Apart, so that a small, long-lived buffer cannot keep a large segment from being reused whole.
  Arena small_;
  Arena large_;
  Stats stats_;
};

}  // namespace kiln::detail::runtime
