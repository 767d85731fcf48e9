#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kiln/vulkan.hpp"
#include "vulkan/api/capabilities.hpp"
#include "vulkan/api/loader.hpp"

namespace kiln::detail::vulkan {

/// What a driver tells about a physical device, without a logical one.
struct Gpu {
  const InstanceApi* instance = nullptr;
  VkPhysicalDevice handle = nullptr;

  std::string hardware;
  std::string driver;
  VkPhysicalDeviceType type = VK_PHYSICAL_DEVICE_TYPE_OTHER;
  /// This is the API that the driver translates Vulkan to, if any.
  Vulkan::Api api = Vulkan::Api::vulkan;
  /// This identifies a device and its driver across `VkInstance`s.
  std::string identity;
  /// Devices with equal keys can share compiled pipelines.
  std::string pipeline_key;

  std::size_t memory_bytes = 0;
  VkPhysicalDeviceMemoryProperties memory = {};
  /// The queue families that can run compute work.
  std::vector<std::uint32_t> compute_families;
  bool is_portability_subset = false;
  Capabilities capabilities;

  /// Why Kiln cannot use the device. Empty if it can.
  std::string obstacle;

  /// Says which of Kiln's ops the device cannot run, or is empty if it runs all.
  std::string limitation() const;

  /// If `enabled` is given, the device is described as having only those features.
  static Gpu query(const InstanceApi& instance, VkPhysicalDevice handle,
                   const std::optional<Features>& enabled = {});
};

/// All devices of Kiln's instance, whether they are usable or not.
std::vector<Gpu> query_gpus();

/// The usable devices of Kiln's instance: discrete ones first, software last. If there is none, it throws an
/// `Error` that says why.
std::vector<Gpu> find_gpus();

/// Picks the size of subgroups where the device offers several.
void name_subgroup_size(Capabilities& device, std::uint32_t vendor,
                        const VkPhysicalDeviceSubgroupSizeControlProperties& offered);

/// The `index`-th of the `gpus` that go through `api`, or an `Error` that lists them all.
const Gpu& choose_gpu(std::span<const Gpu> gpus, Vulkan::Api api, int index);

/// The API that a driver translates Vulkan to.
Vulkan::Api api_under(VkDriverId driver);

}  // namespace kiln::detail::vulkan
