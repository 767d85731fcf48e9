#include "vulkan/api/timeline.hpp"

#include <chrono>
#include <limits>

namespace kiln::detail::vulkan {
namespace {

/// Waking a thread that sleeps in the driver takes as long as a short kernel, so short waits poll.
constexpr std::chrono::microseconds longest_poll{5000};

}  // namespace

Timeline::Timeline(LogicalDevice& context) : context_(context) {
  const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                       .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &type};
  handle_ = context.create(info, context.api().vkCreateSemaphore, context.api().vkDestroySemaphore,
                           "create a semaphore");
}

bool Timeline::has_reached(Ticket ticket) const {
  const DeviceApi& api = context_.api();
  Ticket reached = 0;
  check(api.vkGetSemaphoreCounterValue(api.device, handle(), &reached), "finish the queued work");
  return reached >= ticket;
}

void Timeline::wait(Ticket ticket) const {
  // A software device needs the core itself.
  if (!context_.capabilities().is_software) {
    const auto deadline = std::chrono::steady_clock::now() + longest_poll;
    while (std::chrono::steady_clock::now() < deadline) {
      if (has_reached(ticket)) return;
    }
  }
  const DeviceApi& api = context_.api();
  VkSemaphore semaphore = handle();
  const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &semaphore,
                                 .pValues = &ticket};
  check(api.vkWaitSemaphores(api.device, &info, std::numeric_limits<std::uint64_t>::max()),
        "finish the queued work");
}

}  // namespace kiln::detail::vulkan
