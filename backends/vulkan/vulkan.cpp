#include "kiln/vulkan.hpp"

#include <fmt/format.h>

#include "vulkan/devices.hpp"

namespace kiln {

using detail::vulkan::Devices;

std::string Vulkan::name(const Device& device) { return fmt::format("vulkan:{}", device.index); }

std::vector<VulkanDevice> Vulkan::devices() { return Devices::all().list(); }

DeviceInfo Vulkan::info(const Device& device) { return Devices::all().info(device); }

void Vulkan::configure(const Device& device, const Options& options) {
  Devices::all().configure(device, options);
}

VulkanDevice Vulkan::adopt(const ExternalDevice& external) { return Devices::all().adopt(external); }

void Vulkan::give_back(const Device& device) { Devices::all().give_back(device); }

detail::runtime::Engine& Vulkan::kiln_engine(const Device& device) { return Devices::all().engine(device); }

}  // namespace kiln
