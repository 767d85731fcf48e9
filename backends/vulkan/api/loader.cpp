#include "vulkan/api/loader.hpp"

#include <array>
#include <string>
#include <type_traits>

#include "core/fail.hpp"
#include "platform/shared_library.hpp"

namespace kiln::detail::vulkan {
namespace {

std::string describe(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "the host is out of memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "the device is out of memory";
    case VK_ERROR_TOO_MANY_OBJECTS: return "the driver's limit on objects is reached";
    case VK_ERROR_INITIALIZATION_FAILED: return "the driver failed to initialise it";
    case VK_ERROR_DEVICE_LOST: return "the device was lost";
    case VK_ERROR_LAYER_NOT_PRESENT: return "a requested layer is not installed";
    case VK_ERROR_INCOMPATIBLE_DRIVER: return "no Vulkan driver is installed";
    default: return fmt::format("VkResult {}", static_cast<int>(result));
  }
}

PFN_vkGetInstanceProcAddr open_loader() {
  try {
    const SharedLibrary library(std::array<std::string, 2>{"libvulkan.so.1", "libvulkan.so"});
    return library.function<std::remove_pointer_t<PFN_vkGetInstanceProcAddr>>("vkGetInstanceProcAddr");
  } catch (const Error& error) {
    fail("vulkan: no Vulkan loader could be opened: {}", error.what());
  }
}

/// The functions that need no instance.
struct GlobalApi {
  static PFN_vkVoidFunction find(const char* name) { return system_loader()(nullptr, name); }
  KILN_VULKAN_IMPORT(vkEnumerateInstanceVersion);
  KILN_VULKAN_IMPORT(vkEnumerateInstanceExtensionProperties);
  KILN_VULKAN_IMPORT(vkCreateInstance);
};

InstanceApi create_instance() {
  const GlobalApi api;
  std::uint32_t version = VK_API_VERSION_1_0;
  if (api.vkEnumerateInstanceVersion != nullptr) api.vkEnumerateInstanceVersion(&version);
  if (version < VK_API_VERSION_1_2) {
    fail("vulkan: expected a loader for Vulkan 1.2 or later, got one for 1.{}",
         VK_API_VERSION_MINOR(version));
  }

  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Kiln", .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};
  // The loader hides drivers such as MoltenVK from those who do not ask for them.
  const char* const portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
  for (const VkExtensionProperties& extension :
       list(VkExtensionProperties{}, api.vkEnumerateInstanceExtensionProperties, nullptr)) {
    if (std::string_view(extension.extensionName) != portability) continue;
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability;
  }

  VkInstance instance = nullptr;
  check(api.vkCreateInstance(&info, nullptr, &instance), "create an instance");
  return {system_loader(), instance};
}

}  // namespace

PFN_vkGetInstanceProcAddr system_loader() {
  static const PFN_vkGetInstanceProcAddr loader = open_loader();
  return loader;
}

const InstanceApi& own_instance() {
  static const InstanceApi instance = create_instance();
  return instance;
}

void fail_call(VkResult result, std::string_view action) {
  const std::string message = fmt::format("vulkan: could not {}: {}", action, describe(result));
  if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
      result == VK_ERROR_TOO_MANY_OBJECTS) {
    throw OutOfMemory(message);
  }
  throw Error(message);
}

}  // namespace kiln::detail::vulkan
