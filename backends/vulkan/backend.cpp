#include "kiln/vulkan.hpp"

#include <fmt/format.h>
#include <glslang/Public/ShaderLang.h>

#include "runtime/about.hpp"
#include "vulkan/api/gpu.hpp"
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

detail::runtime::Parts detail::vulkan::parts() {
  const auto drivers = [] {
    std::string names;
    for (const Gpu& gpu : find_gpus()) {
      names += fmt::format("{}{} {} cooperative matrices", names.empty() ? "" : ", ", gpu.driver,
                           gpu.capabilities.matrix_unit ? "with" : "without");
    }
    return names;
  };
  const glslang::Version version = glslang::GetVersion();
  runtime::Parts parts = {{"drivers", runtime::version_or_reason(drivers)},
                          {"glslang", fmt::format("{}.{}.{}", version.major, version.minor, version.patch)}};
  try {
    for (const Gpu& gpu : query_gpus()) {
      if (!gpu.obstacle.empty()) parts.emplace_back("passed over", gpu.hardware + ": " + gpu.obstacle);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the line of the drivers reports it.
  }
  return parts;
}

}  // namespace kiln
