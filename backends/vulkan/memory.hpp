#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>

#include "core/fork.hpp"
#include "vulkan/context.hpp"
#include "vulkan/memory_types.hpp"

namespace kiln::detail::vulkan {

// The engine's addresses are buffer device addresses, which the host never reads through.
inline VkDeviceAddress device_address(const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}
inline std::byte* engine_address(VkDeviceAddress address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// A byte of a buffer, as copy commands name it.
struct Place {
  VkBuffer buffer = nullptr;
  VkDeviceSize offset = 0;
};

/// A buffer with memory of its own.
class Allocation {
 public:
  /// Throws `OutOfMemory`.
  Allocation(Context& context, std::size_t bytes, MemoryPurpose purpose);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() { --context_.allocations; }

  VkBuffer buffer() const { return buffer_.get(); }
  VkDeviceAddress address() const { return address_; }
  std::byte* mapped() const { return static_cast<std::byte*>(mapped_); }

 private:
  void allocate(const VkMemoryRequirements& requirements, MemoryPurpose purpose);

  Context& context_;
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
  using Loan = std::list<Borrowed>::iterator;

  explicit TensorMemory(Context& context) : context_(context) {}

  /// As `runtime::Driver::allocate`.
  std::byte* allocate(std::size_t bytes);
  /// The device must have finished with the memory.
  void release(std::byte* address);

  /// Lets `find` find these bytes until the loan is ended.
  Loan borrow(Place place, std::size_t bytes);
  void end_loan(Loan loan);

  /// Where the `bytes` from `address` are.
  Place find(const std::byte* address, std::size_t bytes) const;

 private:
  struct Page {
    std::unique_ptr<Allocation> allocation;
    std::size_t bytes;
  };

  Context& context_;
  mutable Mutex mutex_;
  std::map<VkDeviceAddress, Page> pages_;
  std::list<Borrowed> borrowed_;
};

}  // namespace kiln::detail::vulkan
