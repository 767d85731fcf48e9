#pragma once

#include <cstdint>

#include "vulkan/context.hpp"

namespace kiln::detail::vulkan {

/// The number of a submission, from 1. The timeline reaches it when that submission and all before have
/// ended.
using Ticket = std::uint64_t;

/// A timeline semaphore. Any thread may call.
class Timeline {
 public:
  explicit Timeline(Context& context);

  VkSemaphore handle() const { return handle_.get(); }
  bool has_reached(Ticket ticket) const;
  void wait(Ticket ticket) const;

 private:
  const Context& context_;
  Owned<VkSemaphore> handle_;
};

}  // namespace kiln::detail::vulkan
