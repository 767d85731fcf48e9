#pragma once

#include <atomic>
#include <cstdint>

#include "core/fail.hpp"
#include "vulkan/api/memory.hpp"

namespace kiln::detail::vulkan {

/// Turns the wrong result of a loop that the driver cut short into an error. It is two words of mapped
/// memory: a flag that kernels set, and a number with which they try out one more loop, unknown to their
/// compiler.
class LoopGuard {
 public:
  explicit LoopGuard(LogicalDevice& context)
      : name_(context.capabilities().name), memory_(context, 8, MemoryPurpose::downloads) {
    words()[0] = 0;
    words()[1] = 4;
  }

  VkDeviceAddress address() const { return memory_.address(); }

  /// Throws an `Error`, and clears the flag, if a finished kernel had a loop cut short.
  void throw_if_tripped() const {
    if (std::atomic_ref(words()[0]).exchange(0) == 0) return;
    fail(
        "{}: a result is wrong, because this software driver ends a thread's loops after 65,535 iterations; "
        "use a GPU or the cpu device",
        name_);
  }

 private:
  std::uint32_t* words() const { return reinterpret_cast<std::uint32_t*>(memory_.mapped()); }

  const std::string& name_;
  Allocation memory_;
};

}  // namespace kiln::detail::vulkan
