#pragma once

#include <atomic>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "core/fork.hpp"
#include "kiln/vulkan.hpp"
#include "runtime/engine.hpp"
#include "vulkan/api/gpu.hpp"
#include "vulkan/driver.hpp"

namespace kiln::detail::vulkan {

/// The usable GPUs, looked for once, with the options of each and the engine that its first use starts. Any
/// thread may call; `Vulkan` documents the functions.
class Devices {
 public:
  static Devices& all();
  Devices();

  std::vector<VulkanDevice> list() const;
  DeviceInfo info(const VulkanDevice& device);
  void configure(const VulkanDevice& device, const Vulkan::Options& options);
  VulkanDevice adopt(const Vulkan::ExternalDevice& external);
  void give_back(const VulkanDevice& device);
  runtime::Engine& engine(const VulkanDevice& device);
  VulkanDevice running_on(VkDevice handle);

 private:
  struct Slot {
    const Gpu* gpu;
    Vulkan::Options options = {};
    std::atomic<runtime::Engine*> engine = nullptr;
    /// The engine owns the driver.
    VulkanDriver* driver = nullptr;
    std::optional<Vulkan::ExternalDevice> adopted = {};
    std::optional<InstanceApi> adopted_instance = {};
  };

  Slot& slot_of(const VulkanDevice& device);
  void start(const VulkanDevice& device, Slot& slot, Gpu gpu, const Vulkan::ExternalDevice* external) const;

  std::vector<Gpu> gpus_;
  std::string why_none_;
  Origin origin_;
  Mutex mutex_;
  std::deque<Slot> slots_;
};

/// When the program ends, waits for the work of `driver` and refuses its use from then on, since Vulkan's
/// driver may be unloaded next. An application's own device may be gone by then, so it is not waited for.
/// `driver` must never be destroyed.
void stop_at_exit(VulkanDriver& driver, bool is_adopted);

}  // namespace kiln::detail::vulkan
