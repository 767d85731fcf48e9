#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string_view>
#include <type_traits>

#include "core/fork.hpp"
#include "vulkan/api/gpu.hpp"
#include "vulkan/api/loader.hpp"

namespace kiln::detail::vulkan {

/// A logical device and one of its queues, either Kiln's own or the application's. It knows every object that
/// Kiln has made on the device, so that an application's device can be left clean while tensors still exist.
class LogicalDevice {
  using Destroyers = std::list<std::function<void()>>;

 public:
  struct Deleter {
    LogicalDevice* context;
    Destroyers::iterator destroyer;
    void operator()(const void* /*handle*/) const noexcept { context->drop(destroyer); }
  };
  template <class Handle>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Deleter>;

  /// Creates a device with the features of `gpu`, or uses `external` if it is given.
  LogicalDevice(Gpu gpu, const Vulkan::ExternalDevice* external);
  LogicalDevice(const LogicalDevice&) = delete;
  LogicalDevice& operator=(const LogicalDevice&) = delete;
  ~LogicalDevice();

  const Gpu& gpu() const { return gpu_; }
  const Capabilities& capabilities() const { return gpu_.capabilities; }
  VkDevice device() const { return api_.device; }
  std::uint32_t queue_family() const { return queue_family_; }
  /// All pipelines take push constants and nothing else.
  VkPipelineLayout pipeline_layout() const { return pipeline_layout_.get(); }

  /// Returns the device's functions, or throws an `Error` after `close`.
  const DeviceApi& api() const {
    if (is_closed()) refuse_use();
    return api_;
  }

  template <class Handle>
  using Destroy = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);

  template <class Handle>
  Owned<Handle> own(Handle handle, Destroy<Handle> destroy) {
    const std::scoped_lock lock(objects_mutex_);
    destroyers_.emplace_front([=, device = api_.device] { destroy(device, handle, nullptr); });
    return {handle, {this, destroyers_.begin()}};
  }

  /// Calls one of Vulkan's usual creation functions. `action` continues "could not".
  template <class Info, class Make, class Handle>
  Owned<Handle> create(const Info& info, Make make, Destroy<Handle> destroy, std::string_view action) {
    Handle handle = nullptr;
    check(make(api_.device, &info, nullptr, &handle), action);
    return own(handle, destroy);
  }

  void submit(const VkSubmitInfo& info);

  /// Destroys Kiln's objects, which the device must have finished with. From then on it is not touched.
  void close();
  /// Like `close`, but destroys nothing, since the driver may be unloaded next.
  void abandon() { is_closed_ = true; }
  bool is_closed() const { return is_closed_.load(std::memory_order_relaxed) || origin_.is_inherited(); }

  /// This counts the `VkDeviceMemory` objects, whose number drivers limit.
  std::atomic<std::int64_t> allocations{0};

 private:
  void drop(Destroyers::iterator destroyer) noexcept;
  [[noreturn]] void refuse_use() const;

  Origin origin_;
  Gpu gpu_;
  bool owns_device_;
  std::uint32_t queue_family_;
  DeviceApi api_;
  VkQueue queue_ = nullptr;
  std::mutex* queue_mutex_ = nullptr;

  std::atomic<bool> is_closed_{false};
  Mutex objects_mutex_;
  /// The newest come first, so that objects are destroyed before those that they depend on.
  Destroyers destroyers_;
  Owned<VkPipelineLayout> pipeline_layout_;
};

template <class Handle>
using Owned = LogicalDevice::Owned<Handle>;

}  // namespace kiln::detail::vulkan
