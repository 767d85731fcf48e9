#pragma once

#include <cstddef>
#include <string>

namespace kiln {

/// A device's description. A backend's `info(device)` returns it without starting the device.
struct DeviceInfo {
  /// The product's name, such as "NVIDIA H100 80GB HBM3".
  std::string hardware;
  /// All of the device's memory, free or not.
  std::size_t memory_bytes = 0;
  /// Whether the device emulates a GPU on the host's processors, so that the CPU backend is faster.
  bool is_software = false;
  /// Why some ordinary ops do not run on the device, which makes `auto` skip it. Empty if all ops run.
  std::string limitation = {};
};

}  // namespace kiln
