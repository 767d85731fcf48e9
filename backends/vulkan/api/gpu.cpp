#include "vulkan/api/gpu.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <tuple>

#include "codegen/schedule.hpp"
#include "core/fail.hpp"
#include "platform/host.hpp"
#include "vulkan/api/features.hpp"
#include "vulkan/api/memory_types.hpp"

namespace kiln::detail::vulkan {
namespace {

/// More would make every command larger, for the few kernels that have so many parameters.
constexpr std::size_t most_useful_push_bytes = 256;

/// The slowest compute units do this much in a quarter of a second at their best. amdgpu and Windows reset a
/// GPU whose submission takes two seconds.
constexpr double most_work_of_compute_unit = 5e9;

struct Properties {
  VkPhysicalDeviceProperties2 head{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties version11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties version12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceMaintenance4Properties buffers{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES,
                                                 nullptr, VK_WHOLE_SIZE};
  VkPhysicalDeviceSubgroupSizeControlProperties subgroups{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
};

std::string_view name_of(Vulkan::Api api) {
  switch (api) {
    case Vulkan::Api::automatic: return "auto";
    case Vulkan::Api::vulkan: return "vulkan";
    case Vulkan::Api::metal: return "metal";
    case Vulkan::Api::dx12: return "dx12";
    case Vulkan::Api::opengl: break;
  }
  return "opengl";
}

std::vector<FloatControl> float_controls(const VkPhysicalDeviceVulkan12Properties& offered) {
  using Kind = FloatControl::Kind;
  std::vector<FloatControl> controls;
  const auto add = [&](Kind kind, VkBool32 for32, VkBool32 for64, VkShaderFloatControlsIndependence apart) {
    // A mode that must be set for several widths at once is left as it is.
    if (for32 == VK_TRUE && apart != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE)
      controls.push_back({kind, 32});
    if (for64 == VK_TRUE && apart == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL)
      controls.push_back({kind, 64});
  };
  add(Kind::keep_specials, offered.shaderSignedZeroInfNanPreserveFloat32,
      offered.shaderSignedZeroInfNanPreserveFloat64, VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL);
  add(Kind::keep_subnormals, offered.shaderDenormPreserveFloat32, offered.shaderDenormPreserveFloat64,
      offered.denormBehaviorIndependence);
  add(Kind::round_to_even, offered.shaderRoundingModeRTEFloat32, offered.shaderRoundingModeRTEFloat64,
      offered.roundingModeIndependence);
  return controls;
}

bool rounds_f16(const VkPhysicalDeviceVulkan12Properties& offered) {
  return offered.shaderRoundingModeRTEFloat16 == VK_TRUE && offered.shaderDenormPreserveFloat16 == VK_TRUE &&
         offered.shaderSignedZeroInfNanPreserveFloat16 == VK_TRUE &&
         offered.roundingModeIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL &&
         offered.denormBehaviorIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL;
}

/// The largest shape that the product shader's tiles are made of: KHR's if there is one, else NV's.
std::optional<MatrixUnit> best_matrix_unit(const Gpu& gpu, const Features& features) {
  std::vector<MatrixUnit> units;
  std::vector<MatrixUnit> bf16_units;
  const auto consider = [&](const auto& shape, int sum_type, bool is_khr) {
    // Both extensions number their types and scopes alike.
    const auto is_usual = [](std::uint32_t size) { return size == 8 || size == 16; };
    if (shape.AType != shape.BType || static_cast<int>(shape.CType) != VK_COMPONENT_TYPE_FLOAT32_NV ||
        sum_type != VK_COMPONENT_TYPE_FLOAT32_NV || static_cast<int>(shape.scope) != VK_SCOPE_SUBGROUP_NV ||
        !is_usual(shape.MSize) || !is_usual(shape.NSize) || !is_usual(shape.KSize))
      return;
    const MatrixUnit unit{static_cast<int>(shape.MSize), static_cast<int>(shape.NSize),
                          static_cast<int>(shape.KSize), is_khr};
    const auto factor_type = static_cast<int>(shape.AType);
    if (factor_type == VK_COMPONENT_TYPE_FLOAT16_NV) units.push_back(unit);
    if (factor_type == VK_COMPONENT_TYPE_BFLOAT16_KHR && is_khr) bf16_units.push_back(unit);
  };
  if (features.cooperative_nv) {
    for (const auto& shape :
         list(VkCooperativeMatrixPropertiesNV{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_NV},
              gpu.instance->vkGetPhysicalDeviceCooperativeMatrixPropertiesNV, gpu.handle)) {
      consider(shape, shape.DType, false);
    }
  }
  if (features.cooperative_khr) {
    for (const auto& shape :
         list(VkCooperativeMatrixPropertiesKHR{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR},
              gpu.instance->vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR, gpu.handle)) {
      consider(shape, shape.ResultType, true);
    }
  }
  if (units.empty()) return std::nullopt;
  MatrixUnit best = std::ranges::max(
      units, {}, [](const MatrixUnit& unit) { return std::pair(unit.is_khr, unit.m * unit.n * unit.k); });
  best.has_bf16 = features.cooperative_bf16 && std::ranges::count(bf16_units, best) > 0;
  return best;
}

int count_compute_units(const Properties& properties) {
  const auto told = static_cast<int>(properties.nvidia.shaderSMCount + properties.amd.activeComputeUnitCount);
  if (told > 0) return told;
  return properties.head.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 32 : 8;
}

Capabilities capabilities_of(const Gpu& gpu, const Properties& properties, const Features& features) {
  const VkPhysicalDeviceLimits& limits = properties.head.properties.limits;
  Capabilities found{
      .features = features,
      .float_controls = float_controls(properties.version12),
      .rounds_f16 = rounds_f16(properties.version12),
      .compute_units = count_compute_units(properties),
      .is_software = gpu.type == VK_PHYSICAL_DEVICE_TYPE_CPU,
      .divides_exactly = gpu.type == VK_PHYSICAL_DEVICE_TYPE_CPU,
      .fuses_fma = properties.version12.driverID == VK_DRIVER_ID_NVIDIA_PROPRIETARY,
      .cuts_long_loops = properties.version12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE,
      .needs_hidden_masks = properties.version12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE,
      .most_work = most_work_of_compute_unit * count_compute_units(properties),
      .most_workgroups = limits.maxComputeWorkGroupCount[0],
      .most_threads = static_cast<int>(
          std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0])),
      .most_shared_bytes = limits.maxComputeSharedMemorySize,
      .most_push_bytes = std::min<std::size_t>(limits.maxPushConstantsSize, most_useful_push_bytes),
      .most_allocation_bytes =
          std::min(properties.version11.maxMemoryAllocationSize, properties.buffers.maxBufferSize),
      .most_allocations = limits.maxMemoryAllocationCount};
  const auto has_subgroup_operations = [&](VkSubgroupFeatureFlags wanted) {
    return (properties.version11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
           (properties.version11.subgroupSupportedOperations & wanted) == wanted;
  };
  found.sums_subgroups =
      has_subgroup_operations(VK_SUBGROUP_FEATURE_VOTE_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT);
  if (has_subgroup_operations(VK_SUBGROUP_FEATURE_SHUFFLE_BIT) && features.full_subgroups) {
    found.subgroup_size = static_cast<int>(properties.version11.subgroupSize);
    if (features.sized_subgroups)
      name_subgroup_size(found, properties.head.properties.vendorID, properties.subgroups);
    found.matrix_unit = best_matrix_unit(gpu, features);
  }
  return found;
}

void describe_memory_and_queues(Gpu& gpu) {
  gpu.instance->vkGetPhysicalDeviceMemoryProperties(gpu.handle, &gpu.memory);
  gpu.memory_bytes = bytes_for_tensors(gpu);
  const auto families =
      list(VkQueueFamilyProperties{}, gpu.instance->vkGetPhysicalDeviceQueueFamilyProperties, gpu.handle);
  for (std::uint32_t family = 0; family < families.size(); ++family) {
    if ((families[family].queueFlags & VK_QUEUE_COMPUTE_BIT) != 0) gpu.compute_families.push_back(family);
  }
}

std::string obstacle_of(const Gpu& gpu) {
  const Capabilities& found = gpu.capabilities;
  if (!found.features.device_addresses) return "it lacks the feature bufferDeviceAddress";
  if (!found.features.timeline_semaphores) return "it lacks the feature timelineSemaphore";
  if (gpu.compute_families.empty()) return "it has no compute queue";
  if (found.most_threads < Schedule::usual_workgroup_size) {
    return fmt::format("its workgroups have {} threads, not {}", found.most_threads,
                       Schedule::usual_workgroup_size);
  }
  return "";
}

}  // namespace

Gpu Gpu::query(const InstanceApi& instance, VkPhysicalDevice handle, const std::optional<Features>& enabled) {
  Properties properties;
  const VkPhysicalDeviceProperties& core = properties.head.properties;
  instance.vkGetPhysicalDeviceProperties(handle, &properties.head.properties);
  Gpu gpu{.instance = &instance, .handle = handle, .hardware = core.deviceName, .type = core.deviceType};
  if (core.apiVersion < VK_API_VERSION_1_2) {
    gpu.obstacle = fmt::format("it has Vulkan 1.{}, not 1.2", VK_API_VERSION_MINOR(core.apiVersion));
    return gpu;
  }

  std::vector<std::string> extensions;
  for (const VkExtensionProperties& extension :
       list(VkExtensionProperties{}, instance.vkEnumerateDeviceExtensionProperties, handle, nullptr)) {
    extensions.emplace_back(extension.extensionName);
  }
  const auto has = [&](std::string_view name) { return std::ranges::count(extensions, name) > 0; };
  chain(properties.head, properties.version11);
  chain(properties.head, properties.version12);
  if (has(VK_KHR_MAINTENANCE_4_EXTENSION_NAME)) chain(properties.head, properties.buffers);
  if (has(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) chain(properties.head, properties.subgroups);
  if (has(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) chain(properties.head, properties.nvidia);
  if (has(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) chain(properties.head, properties.amd);
  instance.vkGetPhysicalDeviceProperties2(handle, &properties.head);

  gpu.driver = properties.version12.driverName;
  gpu.api = api_under(properties.version12.driverID);
  gpu.identity = fmt::format("{} {:02x}", gpu.driver, fmt::join(properties.version11.deviceUUID, ""));
  gpu.pipeline_key = fmt::format("{:x} {:x} {:x} {:02x}", core.vendorID, core.deviceID, core.driverVersion,
                                 fmt::join(core.pipelineCacheUUID, ""));
  gpu.is_portability_subset = has("VK_KHR_portability_subset");
  describe_memory_and_queues(gpu);
  const Features features = enabled ? *enabled : offered_features(instance, handle, extensions);
  gpu.capabilities =
      capabilities_of(gpu, properties, without(features, environment_variable("KILN_VULKAN_DISABLE")));
  gpu.obstacle = obstacle_of(gpu);
  return gpu;
}

std::string Gpu::limitation() const {
  return capabilities.features.int64
             ? ""
             : "it lacks the feature shaderInt64, which indices and random numbers need";
}

std::vector<Gpu> query_gpus() {
  const InstanceApi& instance = own_instance();
  std::vector<Gpu> gpus;
  for (VkPhysicalDevice handle :
       list<VkPhysicalDevice>(nullptr, instance.vkEnumeratePhysicalDevices, instance.instance)) {
    gpus.push_back(Gpu::query(instance, handle));
  }
  return gpus;
}

std::vector<Gpu> find_gpus() {
  const auto rank = [](const Gpu& gpu) {
    return std::tuple(gpu.capabilities.is_software, !gpu.limitation().empty(),
                      gpu.type != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, gpu.api != Vulkan::Api::vulkan);
  };
  std::vector<Gpu> usable;
  std::string refused;
  for (Gpu& gpu : query_gpus()) {
    if (gpu.obstacle.empty()) {
      const auto place = std::ranges::upper_bound(usable, rank(gpu), {}, rank);
      usable.insert(place, std::move(gpu));
    } else {
      refused += fmt::format("; {}: {}", gpu.hardware, gpu.obstacle);
    }
  }
  if (usable.empty()) fail("vulkan: the installed drivers have no usable device{}", refused);
  return usable;
}

void name_subgroup_size(Capabilities& device, std::uint32_t vendor,
                        const VkPhysicalDeviceSubgroupSizeControlProperties& offered) {
  if (offered.minSubgroupSize == offered.maxSubgroupSize ||
      (offered.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0) {
    return;
  }
  // Intel's driver reports 32, which leaves a thread so few registers that most shaders spill.
  constexpr std::uint32_t intel = 0x8086;
  if (vendor == intel)
    device.subgroup_size =
        static_cast<int>(std::clamp(16U, offered.minSubgroupSize, offered.maxSubgroupSize));
  device.names_subgroup_size = true;
  device.most_threads = static_cast<int>(std::min<std::int64_t>(
      device.most_threads, std::int64_t{device.subgroup_size} * offered.maxComputeWorkgroupSubgroups));
}

const Gpu& choose_gpu(std::span<const Gpu> gpus, Vulkan::Api api, int index) {
  int matches = 0;
  std::vector<std::string> present;
  for (const Gpu& gpu : gpus) {
    if ((api == Vulkan::Api::automatic || gpu.api == api) && matches++ == index) return gpu;
    present.push_back(fmt::format("{} (api {}, driver {})", gpu.hardware, name_of(gpu.api), gpu.driver));
  }
  const std::string found = matches == 0 ? "no device" : fmt::format("only {} of the devices", matches);
  fail("vulkan:{}: {} can be reached with api {}. Present: {}", index, found, name_of(api),
       fmt::to_string(fmt::join(present, ", ")));
}

Vulkan::Api api_under(VkDriverId driver) {
  if (driver == VK_DRIVER_ID_MOLTENVK) return Vulkan::Api::metal;
  return driver == VK_DRIVER_ID_MESA_DOZEN ? Vulkan::Api::dx12 : Vulkan::Api::vulkan;
}

}  // namespace kiln::detail::vulkan
