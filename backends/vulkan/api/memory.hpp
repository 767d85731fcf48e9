#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>

#include "core/fork.hpp"
#include "vulkan/api/context.hpp"
#include "vulkan/api/memory_types.hpp"

namespace kiln::detail::vulkan {

// The engine's addresses are buffer device addresses, which the host never reads through.
inline VkDeviceAddress device_address(const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}
inline std::byte* engine_address(VkDeviceAddress address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// A buffer and an offset into it, which copy commands take instead of a device address.
struct Place {
  VkBuffer buffer = nullptr;
  VkDeviceSize offset = 0;
};

/// A buffer with memory of its own.
class Allocation {
 public:
  /// Throws `OutOfMemory`.
  Allocation(LogicalDevice& context, std::size_t bytes, MemoryPurpose purpose);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() { --context_.allocations; }

  VkBuffer buffer() const { return buffer_.get(); }
  VkDeviceAddress address() const { return address_; }
  std::byte* mapped() const { return static_cast<std::byte*>(mapped_); }

 private:
  void allocate(const VkMemoryRequirements& requirements, MemoryPurpose purpose);

  LogicalDevice& context_;
  Owned<VkDeviceMemory> memory_;
  Owned<VkBuffer> buffer_;
  VkDeviceAddress address_ = 0;
  void* mapped_ = nullptr;
};

/// The buffers that hold tensors, by address. Any thread may call.
class TensorMemory {
 public:
  /// A part of one of the application's buffers.
  struct Borrowed {
    Place place;
    VkDeviceAddress address;
    std::size_t bytes;
  };
  using Import = std::list<Borrowed>::iterator;

  explicit TensorMemory(LogicalDevice& context) : context_(context) {}

  /// Returns the address of a new buffer, or null if the device is out of memory.
  std::byte* allocate(std::size_t bytes);
  /// The device must have finished with the memory.
  void release(std::byte* address);

  /// Registers bytes of the application's buffer for `find`, until `end_import`.
  Import import_buffer(Place place, std::size_t bytes);
  void end_import(Import imported);

  /// Returns the buffer and the offset that hold the `bytes` from `address` on.
  Place find(const std::byte* address, std::size_t bytes) const;

 private:
  struct Page {
    std::unique_ptr<Allocation> allocation;
    std::size_t bytes;
  };

  LogicalDevice& context_;
  mutable Mutex mutex_;
  std::map<VkDeviceAddress, Page> pages_;
  std::list<Borrowed> borrowed_;
};

}  // namespace kiln::detail::vulkan
