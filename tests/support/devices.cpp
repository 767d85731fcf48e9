#include "support/devices.hpp"

#include <algorithm>
#include <cstdlib>

#include "dispatch/registry.hpp"
#include "support/general.hpp"

namespace kiln::test {
namespace {

template <class B>
detail::DeviceEntry entry_for(const std::string& name, const typename B::Device& device) {
  return {name, &detail::executor<B>(device), [device] { return B::stats(device); }};
}

}  // namespace

std::vector<std::string> device_names() { return {"cpu", "general", "cuda"}; }

std::vector<std::string> device_names_for_schedules() {
  std::vector<std::string> names = device_names();
  names.emplace_back("general-noshuffle");
  return names;
}

Device device_named(const std::string& name) {
  static detail::Immortal<std::vector<detail::DeviceEntry>> entries(std::vector{
      entry_for<General>("general", {}),
      entry_for<General>("general-noshuffle", {.shuffles = false}),
  });
  const auto found = std::ranges::find(*entries, name, &detail::DeviceEntry::name);
  return found != entries->end() ? found->device() : Device(name);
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
    if (!GetParam().starts_with("cuda") || std::getenv("KILN_REQUIRE_GPU") != nullptr) FAIL() << error.what();
    GTEST_SKIP() << error.what();
  }
}

Stats OnDevice::settled_stats() {
  sync(device());
  return stats(device());
}

}  // namespace kiln::test
