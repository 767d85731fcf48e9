#include "vulkan/api/features.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/fail.hpp"

namespace kiln::detail::vulkan {
namespace {

/// The structs of a chain, by their type.
class ChainReader {
 public:
  explicit ChainReader(const void* chain) : first_(static_cast<const VkBaseInStructure*>(chain)) {}

  template <class Struct>
  const Struct* find(VkStructureType type) const {
    const VkBaseInStructure* item = first_;
    while (item != nullptr && item->sType != type) item = item->pNext;
    return reinterpret_cast<const Struct*>(item);
  }

  template <class Struct>
  bool is_on(VkStructureType type, VkBool32 Struct::* feature) const {
    const auto* const found = find<Struct>(type);
    return found != nullptr && found->*feature == VK_TRUE;
  }

 private:
  const VkBaseInStructure* first_;
};

Features read_features(const VkPhysicalDeviceFeatures* core, const void* chain) {
  const ChainReader reader(chain);
  if (const auto* head =
          reader.find<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2)) {
    core = &head->features;
  }

#define KILN_IS_ON(TYPE, Struct, feature) \
  reader.is_on(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##TYPE, &VkPhysicalDevice##Struct::feature)
// A feature that became part of version 1.`minor` is in that version's struct or in its own.
#define KILN_IS_ON_SINCE(minor, TYPE, Struct, feature)                           \
  (KILN_IS_ON(VULKAN_1_##minor##_FEATURES, Vulkan1##minor##Features, feature) || \
   KILN_IS_ON(TYPE##_FEATURES, Struct##Features, feature))

  Features on;
  on.device_addresses = KILN_IS_ON_SINCE(2, BUFFER_DEVICE_ADDRESS, BufferDeviceAddress, bufferDeviceAddress);
  on.timeline_semaphores = KILN_IS_ON_SINCE(2, TIMELINE_SEMAPHORE, TimelineSemaphore, timelineSemaphore);
  on.int64 = core != nullptr && core->shaderInt64 == VK_TRUE;
  on.float64 = core != nullptr && core->shaderFloat64 == VK_TRUE;
  on.buffer_int64_atomics =
      KILN_IS_ON_SINCE(2, SHADER_ATOMIC_INT64, ShaderAtomicInt64, shaderBufferInt64Atomics);
  on.shared_int64_atomics =
      KILN_IS_ON_SINCE(2, SHADER_ATOMIC_INT64, ShaderAtomicInt64, shaderSharedInt64Atomics);
  on.float_atomics = KILN_IS_ON(SHADER_ATOMIC_FLOAT_FEATURES_EXT, ShaderAtomicFloatFeaturesEXT,
                                shaderBufferFloat32AtomicAdd);
  on.integer_dot =
      KILN_IS_ON_SINCE(3, SHADER_INTEGER_DOT_PRODUCT, ShaderIntegerDotProduct, shaderIntegerDotProduct);
  on.storage8 = KILN_IS_ON_SINCE(2, 8BIT_STORAGE, 8BitStorage, storageBuffer8BitAccess);
  on.storage16 = KILN_IS_ON_SINCE(1, 16BIT_STORAGE, 16BitStorage, storageBuffer16BitAccess);
  on.full_subgroups = KILN_IS_ON_SINCE(3, SUBGROUP_SIZE_CONTROL, SubgroupSizeControl, computeFullSubgroups);
  on.sized_subgroups = KILN_IS_ON_SINCE(3, SUBGROUP_SIZE_CONTROL, SubgroupSizeControl, subgroupSizeControl);
  if (KILN_IS_ON_SINCE(2, SHADER_FLOAT16_INT8, ShaderFloat16Int8, shaderFloat16) &&
      KILN_IS_ON_SINCE(2, VULKAN_MEMORY_MODEL, VulkanMemoryModel, vulkanMemoryModel) &&
      KILN_IS_ON_SINCE(2, VULKAN_MEMORY_MODEL, VulkanMemoryModel, vulkanMemoryModelDeviceScope)) {
    on.cooperative_nv =
        KILN_IS_ON(COOPERATIVE_MATRIX_FEATURES_NV, CooperativeMatrixFeaturesNV, cooperativeMatrix);
    on.cooperative_khr =
        KILN_IS_ON(COOPERATIVE_MATRIX_FEATURES_KHR, CooperativeMatrixFeaturesKHR, cooperativeMatrix);
    on.cooperative_bf16 =
        KILN_IS_ON(SHADER_BFLOAT16_FEATURES_KHR, ShaderBfloat16FeaturesKHR, shaderBFloat16Type) &&
        KILN_IS_ON(SHADER_BFLOAT16_FEATURES_KHR, ShaderBfloat16FeaturesKHR, shaderBFloat16CooperativeMatrix);
  }
  return on;

#undef KILN_IS_ON_SINCE
#undef KILN_IS_ON
}

}  // namespace

FeatureChain::FeatureChain(const Features& features) {
  head_.features.shaderInt64 = features.int64;
  head_.features.shaderFloat64 = features.float64;
  version11_.storageBuffer16BitAccess = features.storage16;
  version12_.storageBuffer8BitAccess = features.storage8;
  version12_.shaderBufferInt64Atomics = features.buffer_int64_atomics;
  version12_.shaderSharedInt64Atomics = features.shared_int64_atomics;
  subgroups_.subgroupSizeControl = features.sized_subgroups;
  version12_.bufferDeviceAddress = features.device_addresses;
  version12_.timelineSemaphore = features.timeline_semaphores;
  // With the memory model on, the atomics of every other shader need its device scope.
  version12_.shaderFloat16 = version12_.vulkanMemoryModel = version12_.vulkanMemoryModelDeviceScope =
      features.cooperative_khr || features.cooperative_nv;
  chain(head_, version11_);
  chain(head_, version12_);

  const auto extend = [&](bool is_wanted, auto& item, VkBool32& feature, const char* extension) {
    if (!is_wanted) return;
    feature = VK_TRUE;
    chain(head_, item);
    extensions_.push_back(extension);
  };
  extend(features.full_subgroups, subgroups_, subgroups_.computeFullSubgroups,
         VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  extend(features.float_atomics, float_atomics_, float_atomics_.shaderBufferFloat32AtomicAdd,
         VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME);
  extend(features.integer_dot, integer_dot_, integer_dot_.shaderIntegerDotProduct,
         VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
  extend(features.cooperative_nv, cooperative_nv_, cooperative_nv_.cooperativeMatrix,
         VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME);
  extend(features.cooperative_khr, cooperative_khr_, cooperative_khr_.cooperativeMatrix,
         VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
  bf16_.shaderBFloat16Type = features.cooperative_bf16;
  extend(features.cooperative_bf16, bf16_, bf16_.shaderBFloat16CooperativeMatrix,
         VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME);
}

Features offered_features(const InstanceApi& api, VkPhysicalDevice device,
                          const std::vector<std::string>& extensions) {
  const auto has = [&](std::string_view name) { return std::ranges::count(extensions, name) > 0; };
  FeatureChain query({.full_subgroups = has(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME),
                      .float_atomics = has(VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME),
                      .integer_dot = has(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME),
                      .cooperative_khr = has(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME),
                      .cooperative_nv = has(VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME),
                      .cooperative_bf16 = has(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME)});
  api.vkGetPhysicalDeviceFeatures2(device, &query.head());
  return read_features(nullptr, &query.head());
}

Features without(Features features, std::string_view names) {
  constexpr std::pair<std::string_view, bool Features::*> optional[] = {
      {"shaderInt64", &Features::int64},
      {"shaderFloat64", &Features::float64},
      {"shaderBufferInt64Atomics", &Features::buffer_int64_atomics},
      {"shaderSharedInt64Atomics", &Features::shared_int64_atomics},
      {"shaderBufferFloat32AtomicAdd", &Features::float_atomics},
      {"shaderIntegerDotProduct", &Features::integer_dot},
      {"storageBuffer8BitAccess", &Features::storage8},
      {"storageBuffer16BitAccess", &Features::storage16},
      {"computeFullSubgroups", &Features::full_subgroups},
      {"subgroupSizeControl", &Features::sized_subgroups},
      {"cooperativeMatrixKHR", &Features::cooperative_khr},
      {"cooperativeMatrixNV", &Features::cooperative_nv},
      {"shaderBFloat16CooperativeMatrix", &Features::cooperative_bf16}};
  for (const auto word : std::views::split(names, ',')) {
    const std::string_view name(word.begin(), word.end());
    const auto* const found = std::ranges::find(optional, name, [](const auto& row) { return row.first; });
    if (found == std::end(optional)) {
      fail("KILN_VULKAN_DISABLE: expected any of {}, got '{}'",
           fmt::to_string(fmt::join(std::views::keys(optional), ", ")), name);
    }
    features.*found->second = false;
  }
  return features;
}

Features enabled_features(const VkDeviceCreateInfo& info) {
  return read_features(info.pEnabledFeatures, info.pNext);
}

}  // namespace kiln::detail::vulkan
