#include "fixtures.hpp"

#include <deque>
#include <memory>
#include <string>

#include "dispatch/family.hpp"
#include "runtime/engine.hpp"
#include "vulkan/devices.hpp"
#include "vulkan/driver.hpp"

namespace kiln::test {
namespace {

class Altered;

struct AlteredDevice {
  using Backend = Altered;
  detail::runtime::Engine* engine = nullptr;
  friend bool operator==(const AlteredDevice&, const AlteredDevice&) = default;
};

class Altered : public EngineBackend<Altered, AlteredDevice> {
 public:
  static std::string name(const Device& device) { return device.engine->name(); }
  static detail::runtime::Engine& kiln_engine(const Device& device) { return *device.engine; }
};

struct Made {
  std::deque<detail::runtime::Engine> engines;
  std::deque<detail::DeviceEntry> entries;
};

Made& made() {
  static detail::Immortal<Made> all;
  return *all;
}

Device make_device(const std::string& name, const std::function<void(detail::vulkan::Capabilities&)>& change,
                   const Vulkan::Options& options, bool fuses) {
  detail::vulkan::Gpu gpu = detail::vulkan::find_gpus().front();
  gpu.capabilities.name = "vulkan";
  if (change) change(gpu.capabilities);
  const AlteredDevice device{
      &made().engines.emplace_back(std::make_unique<detail::vulkan::VulkanDriver>(gpu, options))};
  detail::vulkan::stop_at_exit(static_cast<detail::vulkan::VulkanDriver&>(device.engine->driver()), false);
  detail::Executor& executor =
      fuses ? detail::executor<Fusion<Altered>>(device) : detail::executor<Altered>(device);
  made().entries.push_back({name, [] { return Vulkan::info({}); }, &executor});
  return made().entries.back().device();
}

}  // namespace

Device new_vulkan_device(const std::function<void(detail::vulkan::Capabilities&)>& change,
                         const Vulkan::Options& options, bool fuses) {
  return make_device("vulkan-altered", change, options, fuses);
}

Device limited_vulkan_device() {
  const auto limit = [](detail::vulkan::Capabilities& device) {
    device.features.storage8 = device.features.storage16 = device.features.full_subgroups = false;
    device.features.float_atomics = device.features.integer_dot = device.sums_subgroups = false;
    device.divides_exactly = device.fuses_fma = false;
    device.subgroup_size = 1;
    device.matrix_unit.reset();
    device.most_workgroups = 7;
    device.most_push_bytes = 16;
  };
  static const Device device = make_device("vulkan-limited", limit, {.tasks_max = 3}, true);
  return device;
}

void NeedsVulkan::SetUp() {
  try {
    guard_.emplace(Device("vulkan"));
  } catch (const Error& error) {
    if (std::getenv("KILN_REQUIRE_VULKAN") != nullptr) FAIL() << error.what();
    GTEST_SKIP() << error.what();
  }
}

}  // namespace kiln::test
