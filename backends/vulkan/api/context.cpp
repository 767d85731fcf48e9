#include "vulkan/api/context.hpp"

#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "vulkan/api/features.hpp"

namespace kiln::detail::vulkan {
namespace {

VkDevice create_device(const Gpu& gpu, std::uint32_t queue_family) {
  Features features = gpu.capabilities.features;
  const std::optional<MatrixUnit>& unit = gpu.capabilities.matrix_unit;
  features.cooperative_khr = unit && unit->is_khr;
  features.cooperative_nv = unit && !unit->is_khr;
  features.cooperative_bf16 = unit && unit->has_bf16;
  FeatureChain wanted(features);
  std::vector<const char*> extensions = wanted.extensions();
  // A driver that offers this one demands it.
  if (gpu.is_portability_subset) extensions.push_back("VK_KHR_portability_subset");

  constexpr float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &wanted.head(),
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  VkDevice device = nullptr;
  check(gpu.instance->vkCreateDevice(gpu.handle, &info, nullptr, &device), "create a device");
  return device;
}

}  // namespace

LogicalDevice::LogicalDevice(Gpu gpu, const Vulkan::ExternalDevice* external)
    : gpu_(std::move(gpu)),
      owns_device_(external == nullptr),
      queue_family_(owns_device_ ? gpu_.compute_families.front() : external->queue_family),
      api_{gpu_.instance->vkGetDeviceProcAddr,
           owns_device_ ? create_device(gpu_, queue_family_) : external->device} {
  if (external == nullptr) {
    api_.vkGetDeviceQueue(api_.device, queue_family_, 0, &queue_);
  } else {
    queue_ = external->queue;
    queue_mutex_ = external->queue_mutex;
  }

  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                  static_cast<std::uint32_t>(capabilities().most_push_bytes)};
  const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                          .pushConstantRangeCount = 1,
                                          .pPushConstantRanges = &range};
  pipeline_layout_ =
      create(layout, api_.vkCreatePipelineLayout, api_.vkDestroyPipelineLayout, "create a pipeline layout");
}

LogicalDevice::~LogicalDevice() {
  if (is_closed()) return;
  close();
  if (owns_device_) api_.vkDestroyDevice(api_.device, nullptr);
}

void LogicalDevice::submit(const VkSubmitInfo& info) {
  std::unique_lock<std::mutex> lock;
  if (queue_mutex_ != nullptr) lock = std::unique_lock(*queue_mutex_);
  check(api().vkQueueSubmit(queue_, 1, &info, nullptr), "submit work");
}

void LogicalDevice::close() {
  const std::scoped_lock lock(objects_mutex_);
  if (is_closed_.exchange(true) || origin_.is_inherited()) return;
  for (const std::function<void()>& destroyer : destroyers_) destroyer();
}

void LogicalDevice::drop(Destroyers::iterator destroyer) noexcept {
  const std::scoped_lock lock(objects_mutex_);
  if (!is_closed()) (*destroyer)();
  destroyers_.erase(destroyer);
}

void LogicalDevice::refuse_use() const {
  if (origin_.is_inherited()) refuse_inherited_device(capabilities().name.c_str());
  fail("{}: {}", capabilities().name,
       owns_device_ ? "the program is ending" : "the device was given back to the application");
}

}  // namespace kiln::detail::vulkan
