#pragma once

#include <cstddef>
#include <string>

namespace kiln {

/// What a device is. A backend's `info(device)` tells it without starting the device.
struct DeviceInfo {
  /// The product's name, such as "NVIDIA H100 80GB HBM3".
  std::string hardware;
  /// All of the device's memory, free or not.
  std::size_t memory_bytes = 0;
  /// Whether it only imitates a GPU on the host's processors, so that the CPU backend is faster.
  bool is_software = false;
  /// Why some ordinary ops do not run on it, so that `auto` passes it over. Empty if all do.
  std::string limitation = {};
};

}  // namespace kiln
