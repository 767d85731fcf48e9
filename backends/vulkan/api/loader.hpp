#pragma once

#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <string_view>
#include <vector>

// Declares a data member for a Vulkan function, and fills it from the enclosing struct's `find`.
#define KILN_VULKAN_IMPORT(name) PFN_##name name = reinterpret_cast<PFN_##name>(find(#name))

#include "vulkan/api/recent_extensions.hpp"

namespace kiln::detail::vulkan {

/// An instance, and the functions of it that Kiln calls. Those of an extension that it lacks are null.
struct InstanceApi {
  PFN_vkGetInstanceProcAddr loader;
  VkInstance instance;

  PFN_vkVoidFunction find(const char* name) const { return loader(instance, name); }
  KILN_VULKAN_IMPORT(vkEnumeratePhysicalDevices);
  KILN_VULKAN_IMPORT(vkEnumerateDeviceExtensionProperties);
  KILN_VULKAN_IMPORT(vkGetPhysicalDeviceProperties);
  KILN_VULKAN_IMPORT(vkGetPhysicalDeviceProperties2);
  KILN_VULKAN_IMPORT(vkGetPhysicalDeviceFeatures2);
  KILN_VULKAN_IMPORT(vkGetPhysicalDeviceMemoryProperties);
  KILN_VULKAN_IMPORT(vkGetPhysicalDeviceQueueFamilyProperties);
  KILN_VULKAN_IMPORT(vkGetPhysicalDeviceCooperativeMatrixPropertiesNV);
  KILN_VULKAN_IMPORT(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR);
  KILN_VULKAN_IMPORT(vkCreateDevice);
  KILN_VULKAN_IMPORT(vkGetDeviceProcAddr);
};

/// A logical device, and the functions of it that Kiln calls.
struct DeviceApi {
  PFN_vkGetDeviceProcAddr loader;
  VkDevice device;

  PFN_vkVoidFunction find(const char* name) const { return loader(device, name); }
  KILN_VULKAN_IMPORT(vkDestroyDevice);
  KILN_VULKAN_IMPORT(vkGetDeviceQueue);
  KILN_VULKAN_IMPORT(vkQueueSubmit);
  KILN_VULKAN_IMPORT(vkCreateSemaphore);
  KILN_VULKAN_IMPORT(vkDestroySemaphore);
  KILN_VULKAN_IMPORT(vkWaitSemaphores);
  KILN_VULKAN_IMPORT(vkGetSemaphoreCounterValue);
  KILN_VULKAN_IMPORT(vkCreateBuffer);
  KILN_VULKAN_IMPORT(vkDestroyBuffer);
  KILN_VULKAN_IMPORT(vkGetBufferMemoryRequirements);
  KILN_VULKAN_IMPORT(vkGetBufferDeviceAddress);
  KILN_VULKAN_IMPORT(vkAllocateMemory);
  KILN_VULKAN_IMPORT(vkFreeMemory);
  KILN_VULKAN_IMPORT(vkBindBufferMemory);
  KILN_VULKAN_IMPORT(vkMapMemory);
  KILN_VULKAN_IMPORT(vkCreateShaderModule);
  KILN_VULKAN_IMPORT(vkDestroyShaderModule);
  KILN_VULKAN_IMPORT(vkCreatePipelineLayout);
  KILN_VULKAN_IMPORT(vkDestroyPipelineLayout);
  KILN_VULKAN_IMPORT(vkCreatePipelineCache);
  KILN_VULKAN_IMPORT(vkDestroyPipelineCache);
  KILN_VULKAN_IMPORT(vkGetPipelineCacheData);
  KILN_VULKAN_IMPORT(vkCreateComputePipelines);
  KILN_VULKAN_IMPORT(vkDestroyPipeline);
  KILN_VULKAN_IMPORT(vkCreateCommandPool);
  KILN_VULKAN_IMPORT(vkDestroyCommandPool);
  KILN_VULKAN_IMPORT(vkResetCommandPool);
  KILN_VULKAN_IMPORT(vkAllocateCommandBuffers);
  KILN_VULKAN_IMPORT(vkBeginCommandBuffer);
  KILN_VULKAN_IMPORT(vkEndCommandBuffer);
  KILN_VULKAN_IMPORT(vkCmdBindPipeline);
  KILN_VULKAN_IMPORT(vkCmdPushConstants);
  KILN_VULKAN_IMPORT(vkCmdDispatch);
  KILN_VULKAN_IMPORT(vkCmdCopyBuffer);
  KILN_VULKAN_IMPORT(vkCmdPipelineBarrier);
};

/// The system loader's entry point. Throws an `Error` that says why there is none.
PFN_vkGetInstanceProcAddr system_loader();

/// Kiln's own instance, made on first use. Throws an `Error` that says why there is none.
const InstanceApi& own_instance();

[[noreturn]] void fail_call(VkResult result, std::string_view action);

/// Throws an `Error`, or `OutOfMemory`, if a call failed. `action` continues "could not".
inline void check(VkResult result, std::string_view action) {
  if (result < VK_SUCCESS) fail_call(result, action);
}

/// The items of a query that is called once for their count and once for them. Each starts as `blank`.
template <class Item, class Query, class... Arguments>
std::vector<Item> list(const Item& blank, Query query, Arguments... arguments) {
  std::uint32_t count = 0;
  query(arguments..., &count, nullptr);
  std::vector<Item> items(count, blank);
  query(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

/// Puts `item` into the chain of extension structs that starts at `head`.
template <class Head, class Item>
void chain(Head& head, Item& item) {
  item.pNext = const_cast<void*>(static_cast<const void*>(head.pNext));
  head.pNext = &item;
}

}  // namespace kiln::detail::vulkan
