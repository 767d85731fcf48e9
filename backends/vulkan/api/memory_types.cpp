#include "vulkan/api/memory_types.hpp"

#include <algorithm>
#include <span>

namespace kiln::detail::vulkan {
namespace {

constexpr VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags mapped =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

/// All of such a GPU's heaps are the host's memory, whichever of them the driver calls device-local.
bool is_integrated(const Gpu& gpu) { return gpu.type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU; }

/// The properties that memory should have, then those that will do.
std::vector<VkMemoryPropertyFlags> preferences(MemoryPurpose purpose) {
  switch (purpose) {
    case MemoryPurpose::tensors: return {local};
    case MemoryPurpose::parameters: return {mapped | local, mapped};
    case MemoryPurpose::uploads: return {mapped};
    case MemoryPurpose::downloads: break;
  }
  return {mapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, mapped};
}

}  // namespace

// Drivers list their types so that the first with some properties is the best with them.
std::vector<std::uint32_t> memory_types_for(const Gpu& gpu, MemoryPurpose purpose,
                                            const VkMemoryRequirements& needs) {
  std::vector<std::uint32_t> types;
  const auto heap_of = [&](std::uint32_t type) { return gpu.memory.memoryTypes[type].heapIndex; };
  const auto add_first_with = [&](VkMemoryPropertyFlags wanted) {
    for (std::uint32_t type = 0; type < gpu.memory.memoryTypeCount; ++type) {
      if ((needs.memoryTypeBits >> type & 1U) != 0 &&
          (gpu.memory.memoryTypes[type].propertyFlags & wanted) == wanted &&
          gpu.memory.memoryHeaps[heap_of(type)].size >= needs.size &&
          std::ranges::count(types, heap_of(type), heap_of) == 0) {
        types.push_back(type);
        return;
      }
    }
  };
  for (const VkMemoryPropertyFlags wanted : preferences(purpose)) add_first_with(wanted);
  if (purpose == MemoryPurpose::tensors && is_integrated(gpu)) {
    for (std::uint32_t heap = 0; heap < gpu.memory.memoryHeapCount; ++heap) add_first_with(0);
  }
  return types;
}

std::size_t bytes_for_tensors(const Gpu& gpu) {
  std::size_t all = 0;
  std::size_t largest_local = 0;
  for (const VkMemoryHeap& heap : std::span(gpu.memory.memoryHeaps, gpu.memory.memoryHeapCount)) {
    all += heap.size;
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0)
      largest_local = std::max<std::size_t>(largest_local, heap.size);
  }
  return is_integrated(gpu) ? all : largest_local;
}

}  // namespace kiln::detail::vulkan
