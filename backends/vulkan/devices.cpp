#include "vulkan/devices.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/fail.hpp"
#include "kiln/core/immortal.hpp"
#include "vulkan/api/features.hpp"

namespace kiln::detail::vulkan {
namespace {

void require_handles(const Vulkan::ExternalDevice& external) {
  const std::pair<const void*, std::string_view> fields[] = {{external.instance, "instance"},
                                                             {external.physical_device, "physical_device"},
                                                             {external.device, "device"},
                                                             {external.create_info, "create_info"},
                                                             {external.queue, "queue"}};
  for (const auto& [handle, name] : fields) {
    if (handle == nullptr) fail("Vulkan::adopt: expected a value for {}, got null", name);
  }
}

}  // namespace

Devices& Devices::all() {
  static Immortal<Devices> devices;
  return *devices;
}

Devices::Devices() {
  try {
    gpus_ = find_gpus();
  } catch (const Error& error) {
    why_none_ = error.what();
  }
  for (const Gpu& gpu : gpus_) slots_.emplace_back().gpu = &gpu;
}

std::vector<VulkanDevice> Devices::list() const {
  if (gpus_.empty()) throw Error(why_none_);
  std::vector<VulkanDevice> devices(gpus_.size());
  for (int index = 0; index < std::ssize(devices); ++index) devices[index].index = index;
  return devices;
}

Devices::Slot& Devices::slot_of(const VulkanDevice& device) {
  if (device.index < 0 || device.index >= std::ssize(slots_)) {
    fail("vulkan: expected a device from vulkan:0 to {}, got {}", Vulkan::name(list().back()),
         Vulkan::name(device));
  }
  return slots_[device.index];
}

DeviceInfo Devices::info(const VulkanDevice& device) {
  const std::scoped_lock lock(mutex_);
  const Gpu& gpu = *slot_of(device).gpu;
  return {gpu.hardware, gpu.memory_bytes, gpu.capabilities.is_software, gpu.limitation()};
}

void Devices::configure(const VulkanDevice& device, const Vulkan::Options& options) {
  if (options.tasks_max < 1)
    fail("Vulkan::configure: expected a tasks_max of 1 or more, got {}", options.tasks_max);
  const std::scoped_lock lock(mutex_);
  Slot& slot = slot_of(device);
  const Gpu& gpu = choose_gpu(gpus_, options.api, device.index);
  if (slot.engine != nullptr && options != slot.options) {
    fail("Vulkan::configure: {} is already in use with other options; give them before its first use",
         Vulkan::name(device));
  }
  slot.gpu = &gpu;
  slot.options = options;
}

VulkanDevice Devices::adopt(const Vulkan::ExternalDevice& external) {
  require_handles(external);
  const InstanceApi instance{system_loader(), external.instance};
  Gpu gpu = Gpu::query(instance, external.physical_device, enabled_features(*external.create_info));
  if (!gpu.obstacle.empty())
    fail("Vulkan::adopt: the device on {} cannot be used: {}", gpu.hardware, gpu.obstacle);
  if (std::ranges::count(gpu.compute_families, external.queue_family) == 0) {
    fail("Vulkan::adopt: expected a queue family that can run compute work, got {}", external.queue_family);
  }

  const std::scoped_lock lock(mutex_);
  for (const VulkanDevice& device : list()) {
    Slot& slot = slot_of(device);
    if (slot.gpu->identity != gpu.identity) continue;
    if (slot.engine == nullptr) {
      gpu.instance = &slot.adopted_instance.emplace(instance);
      start(device, slot, std::move(gpu), &external);
      slot.adopted = external;
    } else if (!slot.adopted || slot.adopted->device != external.device ||
               slot.adopted->queue != external.queue || slot.driver->context().is_closed()) {
      fail("Vulkan::adopt: {} has already been used; hand the device over before its first use",
           Vulkan::name(device));
    }
    return device;
  }
  fail("Vulkan::adopt: no device of Kiln's stands for {}", gpu.hardware);
}

void Devices::give_back(const VulkanDevice& device) {
  const std::scoped_lock lock(mutex_);
  const Slot& slot = slot_of(device);
  if (!slot.adopted) fail("Vulkan::give_back: {} was not adopted", Vulkan::name(device));
  slot.driver->stream().drain();
  slot.driver->context().close();
}

runtime::Engine& Devices::engine(const VulkanDevice& device) {
  Slot& slot = slot_of(device);
  if (runtime::Engine* const started = slot.engine.load(std::memory_order_acquire)) return *started;
  const std::scoped_lock lock(mutex_);
  if (slot.engine == nullptr) start(device, slot, *slot.gpu, nullptr);
  return *slot.engine;
}

VulkanDevice Devices::running_on(VkDevice handle) {
  const std::scoped_lock lock(mutex_);
  for (const VulkanDevice& device : list()) {
    VulkanDriver* const driver = slot_of(device).driver;
    if (driver != nullptr && driver->context().device() == handle) return device;
  }
  fail("from_blob: Kiln does not run on the buffer's VkDevice; hand it over with Vulkan::adopt first");
}

void Devices::start(const VulkanDevice& device, Slot& slot, Gpu gpu,
                    const Vulkan::ExternalDevice* external) const {
  gpu.capabilities.name = Vulkan::name(device);
  // Listing the devices has already started the driver's threads.
  if (all().origin_.is_inherited()) refuse_inherited_device(gpu.capabilities.name.c_str());
  auto driver = std::make_unique<VulkanDriver>(std::move(gpu), slot.options, external);
  slot.driver = driver.get();
  slot.engine = new runtime::Engine(std::move(driver));
  stop_at_exit(*slot.driver, external != nullptr);
}

}  // namespace kiln::detail::vulkan
