#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <optional>
#include <vector>

#include "core/fork.hpp"
#include "kiln/core/error.hpp"
#include "kiln/core/ref.hpp"
#include "kiln/runtime/driver.hpp"
#include "kiln/runtime/stats.hpp"
#include "runtime/memory/arena.hpp"

namespace kiln::detail::runtime {

class Allocation;

/// Keeps a device's memory for reuse, since asking the device is slow and may wait for queued work. A freed
/// buffer can be handed out at once: the device runs its work in order.
class MemoryPool {
 public:
  /// A sub-pool whose memory is reused only by its own buffers. No buffer may outlive its region.
  class Region {
   public:
    explicit Region(MemoryPool& pool) : pool_(pool) {}
    Region(const Region&) = delete;
    Region& operator=(const Region&) = delete;
    ~Region();

   private:
    friend class Allocation;
    friend class MemoryPool;

    /// The classes reach up to 64 KiB. Blocks of these sizes skip the arenas' search and merging.
    static constexpr std::size_t size_classes = 80;

    MemoryPool& pool_;
    std::array<std::vector<Arena::Block*>, size_classes> recycled_;
    // Separate arenas, so that a small, long-lived buffer cannot fragment a large segment.
    Arena small_{256};
    Arena large_{std::size_t{1} << 20};
  };

  MemoryPool(Driver& driver, const DeviceTraits& traits) : driver_(driver), traits_(traits) {}

  /// Allocates from the region that the thread's modes select. Throws `OutOfMemory`.
  Ref<Allocation> allocate(std::size_t bytes);

  /// Returns unused segments to the device, except those in a command graph's region.
  void release_unused();

  /// Calls `make`, which takes device memory outside the pool, as a kernel or a library's plan does. On
  /// `OutOfMemory` it releases the pool's unused memory and retries once, unless launches are being recorded.
  template <class Make>
  auto retry_on_oom(const Make& make) {
    try {
      return make();
    } catch (const OutOfMemory&) {
      if (!make_room()) throw;
      return make();
    }
  }

  /// The most that the pool may reserve from now on.
  void set_limit(std::optional<std::size_t> bytes);

  Stats stats() const;

 private:
  friend class Allocation;

  bool make_room();

  Arena::Block* take(Region& region, std::size_t bytes);
  void give_back(Region& region, Arena::Block* block, std::size_t bytes);

  Arena::Block* carve(Region& region, std::size_t bytes);
  /// Gives the buffer a whole segment. A free segment is reused if it is at most `slack` bytes too large.
  Arena::Block* take_segment(Region& region, std::size_t bytes, std::size_t slack);
  bool grow(Arena& arena, std::size_t bytes);
  void release_free_segments(Region& region);
  void release_free_segments();
  std::size_t capacity() const;
  [[noreturn]] void refuse(std::size_t bytes) const;

  Driver& driver_;
  const DeviceTraits& traits_;
  mutable Mutex mutex_;
  std::optional<std::size_t> limit_;
  Stats stats_;
  Region automatic_{*this};
  /// In this region each block is a whole segment, of exactly the requested size.
  Region persistent_{*this};
};

/// Device memory. A pooled allocation is aligned to 256 bytes, and is freed with its last reference.
class Allocation : public RefCounted {
 public:
  enum class Access : bool { writable, read_only };

  Allocation(MemoryPool::Region& region, std::size_t bytes);
  /// Wraps memory that someone else owns.
  explicit Allocation(std::byte* borrowed, Access access = Access::writable)
      : access_(access), address_(borrowed) {}
  ~Allocation() override;

  std::byte* address() const { return address_; }
  /// The size requested from the pool, or 0 for memory that someone else owns.
  std::size_t bytes() const { return bytes_; }

  /// False for the application's memory, however few references it has.
  bool is_writable() const { return access_ == Access::writable; }

  /// Whether the memory is meant to hold one tensor, such as a parameter, through all its updates.
  bool is_persistent() const { return region_ == nullptr || region_ == &region_->pool_.persistent_; }

  /// How many references belong to command graphs, which need the address but not the contents.
  std::atomic<int> pins{0};

 private:
  Access access_ = Access::writable;
  MemoryPool::Region* region_ = nullptr;
  std::size_t bytes_ = 0;
  Arena::Block* block_ = nullptr;
  std::byte* address_;
};

}  // namespace kiln::detail::runtime
