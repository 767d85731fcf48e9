#pragma once

#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/core/fwd.hpp"
#include "kiln/runtime/device_info.hpp"

namespace kiln {
namespace detail {
struct DeviceEntry;
}

/// A device that is chosen at run time, by name.
class Device {
 public:
  using Backend = Dispatch;

  /// `auto` for the best one present, `cpu`, `cuda[:N]`, `vulkan[:N]` (or `wgpu[:N]`) or a registered name,
  /// in any letter case. A variant may follow: with `-nofusion`, ops run one by one as they are called. A
  /// name that is unknown or whose device cannot be used is an `Error` that says why and lists the devices
  /// that are present.
  explicit Device(std::string_view name);

  /// The full name, such as "cuda:0".
  const std::string& name() const;
  /// The device's hardware and memory. This does not start the device.
  DeviceInfo info() const;

  friend bool operator==(const Device&, const Device&) = default;

 private:
  friend class Dispatch;
  friend struct detail::DeviceEntry;

  explicit Device(const detail::DeviceEntry& entry) : entry_(&entry) {}

  const detail::DeviceEntry* entry_;
};

std::ostream& operator<<(std::ostream& stream, const Device& device);

/// The devices that are present, the best first and software devices last. It starts none of them.
std::vector<Device> devices();

/// Where `Tensor<>` is made when no device is named: that of this thread's innermost `DeviceGuard`, else the
/// one given to `set_default_device`, else the one that the environment variable `KILN_DEVICE` names, else
/// `auto`.
Device default_device();
void set_default_device(const Device& device);

/// Makes a device this thread's default while it lives.
class DeviceGuard {
 public:
  [[nodiscard]] explicit DeviceGuard(const Device& device);
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  Device device_;
  const Device* outer_;
};

}  // namespace kiln
