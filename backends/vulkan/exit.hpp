#pragma once

#include "vulkan/device.hpp"

namespace kiln::detail::vulkan {

/// When the program ends, waits for the work of `driver` and refuses its use from then on, since Vulkan's
/// driver may be unloaded next. An application's own device may be gone by then, so it is not waited for.
/// `driver` must never be destroyed.
void stop_at_exit(VulkanDriver& driver, bool is_adopted);

}  // namespace kiln::detail::vulkan
