#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "vulkan/api/capabilities.hpp"
#include "vulkan/api/loader.hpp"

namespace kiln::detail::vulkan {

/// `Features` as Vulkan's chain of structs, to be filled in by a driver or given to a new device.
class FeatureChain {
 public:
  explicit FeatureChain(const Features& features);
  FeatureChain(const FeatureChain&) = delete;
  FeatureChain& operator=(const FeatureChain&) = delete;

  VkPhysicalDeviceFeatures2& head() { return head_; }
  /// The extensions that the features belong to.
  const std::vector<const char*>& extensions() const { return extensions_; }

 private:
  VkPhysicalDeviceFeatures2 head_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features version11_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features version12_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
  VkPhysicalDeviceShaderAtomicFloatFeaturesEXT float_atomics_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT};
  VkPhysicalDeviceShaderIntegerDotProductFeatures integer_dot_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  VkPhysicalDeviceCooperativeMatrixFeaturesNV cooperative_nv_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_NV};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR cooperative_khr_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bf16_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR};
  std::vector<const char*> extensions_;
};

/// What a physical device of Vulkan 1.2 or later with these extensions offers.
Features offered_features(const InstanceApi& api, VkPhysicalDevice device,
                          const std::vector<std::string>& extensions);

/// Turns off the features in `names`, a comma-separated list of their Vulkan names.
Features without(Features features, std::string_view names);

/// What a device that was created from `info` has, whichever of Vulkan's structs turned it on.
Features enabled_features(const VkDeviceCreateInfo& info);

}  // namespace kiln::detail::vulkan
