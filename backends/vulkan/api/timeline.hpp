#pragma once

#include <cstdint>

#include "vulkan/api/context.hpp"

namespace kiln::detail::vulkan {

/// A value of the timeline semaphore. Submissions count from 1, and each signals its number once it and all
/// before it have ended.
using Ticket = std::uint64_t;

/// A timeline semaphore. Any thread may call.
class Timeline {
 public:
  explicit Timeline(LogicalDevice& context);

  VkSemaphore handle() const { return handle_.get(); }
  bool has_reached(Ticket ticket) const;
  void wait(Ticket ticket) const;

 private:
  const LogicalDevice& context_;
  Owned<VkSemaphore> handle_;
};

}  // namespace kiln::detail::vulkan
