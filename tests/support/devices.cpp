#include "support/devices.hpp"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "../../examples/custom_backend/toy.hpp"
#include "dispatch/family.hpp"
#include "support/general.hpp"

#if defined(KILN_WITH_VULKAN)
#include "../vulkan/fixtures.hpp"
#endif

namespace kiln::test {

std::vector<std::string> device_names() {
  return {"cpu",  "cpu-nofusion",  "general", "general-nofusion", "toy",
          "cuda", "cuda-nofusion", "vulkan",  "vulkan-nofusion",  "vulkan-limited"};
}

std::vector<std::string> fused_device_names() { return {"cpu", "general", "toy", "cuda", "vulkan"}; }

std::vector<std::string> main_device_names() { return {"cpu", "cpu-nofusion", "general", "cuda", "vulkan"}; }

std::vector<std::string> device_names_for_schedules() {
  std::vector<std::string> names = device_names();
  names.emplace_back("general-noshuffle");
  return names;
}

Device device_named(const std::string& name) {
  const auto describe = [] { return Device("cpu").info(); };
  static detail::Immortal<std::vector<detail::DeviceEntry>> entries(std::vector<detail::DeviceEntry>{
      {"general", describe, &detail::executor<Fusion<General>>({})},
      {"general-nofusion", describe, &detail::executor<General>({})},
      {"general-noshuffle", describe, &detail::executor<Fusion<General>>(GeneralDevice{.shuffles = false})}});
  for (const detail::DeviceEntry& entry : *entries) {
    if (entry.name == name) return entry.device();
  }
  if (name == "vulkan-limited") {
    [[maybe_unused]] const Device is_present("vulkan");
#if defined(KILN_WITH_VULKAN)
    return limited_vulkan_device();
#endif
  }
  static std::once_flag registered;
  std::call_once(registered, [] { register_backend<toy::Toy>("toy"); });
  return Device(name);
}

std::string OnDevice::test_suffix(const testing::TestParamInfo<std::string>& info) {
  std::string suffix = info.param;
  std::ranges::replace(suffix, '-', '_');
  return suffix;
}

void OnDevice::SetUp() {
  try {
    guard_.emplace(device_named(GetParam()));
  } catch (const Error& error) {
    const auto may_lack = [&](std::string_view family, const char* demand) {
      return GetParam().starts_with(family) && std::getenv(demand) == nullptr;
    };
    if (!may_lack("cuda", "KILN_REQUIRE_GPU") && !may_lack("vulkan", "KILN_REQUIRE_VULKAN"))
      FAIL() << error.what();
    GTEST_SKIP() << error.what();
  }
}

Stats OnDevice::settled_stats() {
  sync(device());
  return stats(device());
}

}  // namespace kiln::test
