#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "kiln/runtime/device_info.hpp"
#include "kiln/runtime/engine_backend.hpp"
#include "kiln/tensor/blob.hpp"

// What Vulkan's handles point to, so that this header needs none of Vulkan's.
// NOLINTBEGIN(readability-identifier-naming)
struct VkBuffer_T;
struct VkDevice_T;
struct VkDeviceCreateInfo;
struct VkInstance_T;
struct VkPhysicalDevice_T;
struct VkQueue_T;
struct VkSemaphore_T;
// NOLINTEND(readability-identifier-naming)

namespace kiln {

class Vulkan;

/// A Vulkan device. Discrete GPUs have the lowest numbers, and software devices the highest.
struct VulkanDevice {
  using Backend = Vulkan;

  int index = 0;

  friend bool operator==(const VulkanDevice&, const VulkanDevice&) = default;
};

/// The backend for any vendor's GPU, through Vulkan 1.2 or later. It opens the loader on first use, so a
/// program that links it starts without one.
class Vulkan : public EngineBackend<Vulkan, VulkanDevice> {
 public:
  /// How tensors get their memory.
  enum class Memory : std::uint8_t {
    subslices,  ///< Carved from large pages.
    exclusive,  ///< A `VkBuffer` each.
  };

  /// What a Vulkan driver runs on.
  enum class Api : std::uint8_t {
    automatic,  ///< Anything.
    vulkan,     ///< The hardware itself, or the host's processors.
    metal,      ///< MoltenVK.
    dx12,       ///< Dozen.
    opengl,     ///< No driver does, so this is always an `Error`.
  };

  /// The options of `configure`.
  struct Options {
    /// How many dispatches gather before they are submitted. Fewer start sooner, more cost the host less.
    int tasks_max = 32;
    Memory memory = Memory::subslices;
    /// Device N stands for the N-th of the devices that are reached through this.
    Api api = Api::automatic;

    friend bool operator==(const Options&, const Options&) = default;
  };

  /// The application's own device, from an instance of Vulkan 1.2 or later.
  struct ExternalDevice {
    VkInstance_T* instance = nullptr;
    VkPhysicalDevice_T* physical_device = nullptr;
    VkDevice_T* device = nullptr;
    /// What `device` was created from, which tells Kiln the features that it may use. They must include
    /// `bufferDeviceAddress` and `timelineSemaphore`. It is read only during `adopt`.
    const VkDeviceCreateInfo* create_info = nullptr;
    /// A queue that can run compute work, and its family.
    VkQueue_T* queue = nullptr;
    std::uint32_t queue_family = 0;
    /// Kiln locks this to submit. Needed if another thread may use the queue while one uses Kiln.
    std::mutex* queue_mutex = nullptr;
  };

  /// A tensor's memory as Vulkan names it.
  struct Buffer {
    VkDevice_T* device = nullptr;
    /// Usable as a storage buffer, as the source of a transfer, and by its device address.
    VkBuffer_T* buffer = nullptr;
    /// Where the first element is, and how many bytes from there belong to the tensor.
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    /// The elements are there once this timeline semaphore reaches `value`. `from_blob` also takes null, for
    /// elements that are there or that the work already submitted to Kiln's queue will write.
    VkSemaphore_T* semaphore = nullptr;
    std::uint64_t value = 0;
  };

  /// Such as "vulkan:0".
  static std::string name(const Device& device);

  /// The devices that can be used. If there is none, it throws an `Error` that names the cause.
  static std::vector<Device> devices();

  /// The device's name and memory. It creates no `VkDevice`.
  static DeviceInfo info(const Device& device);

  /// Sets a device's options. After its first use this is an `Error`, unless they are the same. An `api` that
  /// leads to no device is an `Error` that lists the drivers present.
  static void configure(const Device& device, const Options& options);

  /// Makes Kiln run on the application's device and queue, and returns the device that now stands for them.
  /// Kiln neither creates nor destroys them. It counts as that device's first use, and is an `Error` after
  /// one, unless the `VkDevice` and the queue are the same.
  static Device adopt(const ExternalDevice& external);

  /// Waits for an adopted device and destroys all that Kiln has made on it, so that the application can
  /// destroy the device. From then on, using it or its tensors is an `Error`.
  static void give_back(const Device& device);

  /// The buffer of a blob, and the semaphore value after which its elements are there. They are valid while
  /// the blob lives. A blob from another backend is an `Error`.
  static Buffer buffer(const Blob& blob);

  /// What `fusion::registry<Vulkan>()` starts with.
  static std::vector<std::shared_ptr<fusion::Provider>> fusion_providers();

 private:
  friend EngineBackend;

  /// Throws an `Error` if the device is not one of `devices()`.
  static detail::runtime::Engine& kiln_engine(const Device& device);
};

namespace detail::vulkan {

/// The started device that runs on `handle`, or an `Error`.
VulkanDevice device_of(VkDevice_T* handle);

AnyTensor from_buffer(Executor& executor, const Vulkan::Buffer& buffer, const TensorSpec& spec,
                      const std::optional<Shape>& strides, std::function<void()> release);

}  // namespace detail::vulkan

/// As `from_blob` of a pointer, for a buffer of an adopted device. That is the default device, and f32 the
/// default dtype. Without `release` it waits for its copy, and so for the buffer's semaphore.
template <class B = Default>
Tensor<B> from_blob(const Vulkan::Buffer& buffer, const Shape& shape, const BlobOptions<B>& options = {}) {
  const auto owner = [&]() -> typename B::Device {
    const VulkanDevice device = detail::vulkan::device_of(buffer.device);
    if constexpr (std::is_same_v<typename B::Device, Device>) {
      return typename B::Device(Vulkan::name(device));
    } else {
      return device;
    }
  };
  return detail::typed<B>(detail::vulkan::from_buffer(
      detail::executor<B>(options.device ? *options.device : owner()), buffer,
      {shape, options.dtype.value_or(DType::f32)}, options.strides, options.release));
}

}  // namespace kiln
