#pragma once

#include "kiln/runtime/stats.hpp"

// What can be asked of any backend's device. A device type names its backend as `Backend`.
namespace kiln {

/// Waits until the device has done all the work given to it, and throws an error that it found meanwhile.
template <class Device>
  requires requires { typename Device::Backend; }
void sync(const Device& device) {
  Device::Backend::sync(device);
}

/// The device's counters of launches and memory.
template <class Device>
  requires requires { typename Device::Backend; }
Stats stats(const Device& device) {
  return Device::Backend::stats(device);
}

}  // namespace kiln
