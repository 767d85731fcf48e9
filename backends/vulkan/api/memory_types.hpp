#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "vulkan/api/gpu.hpp"

namespace kiln::detail::vulkan {

/// Memory for every purpose but `tensors` is mapped on the host.
enum class MemoryPurpose : std::uint8_t { tensors, parameters, uploads, downloads };

/// The memory types to try for an allocation, the best first.
std::vector<std::uint32_t> memory_types_for(const Gpu& gpu, MemoryPurpose purpose,
                                            const VkMemoryRequirements& needs);

/// The size of the heaps that tensors may take.
std::size_t bytes_for_tensors(const Gpu& gpu);

}  // namespace kiln::detail::vulkan
