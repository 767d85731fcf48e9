#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kiln/dispatch/device.hpp"
#include "kiln/fusion/fusion.hpp"

namespace kiln::detail {

/// What a `Device` stands for.
struct DeviceEntry {
  std::string name;
  Executor* executor;

  Device device() const { return Device(*this); }
};

/// One device under its two names.
struct DeviceVariants {
  DeviceEntry fused;
  DeviceEntry unfused;
};

inline constexpr std::string_view unfused_suffix = "-nofusion";

/// The devices of one backend, whose names start with `name`.
struct DeviceFamily {
  std::string_view name;
  /// Called once, on first need. Throws an `Error` that gives the reason if there is no device.
  std::vector<DeviceVariants> (*find_devices)();
};

template <class B>
DeviceVariants variants_of(const typename B::Device& device) {
  const std::string name = B::name(device);
  return {{name, &executor<Fusion<B>>(device)}, {name + std::string(unfused_suffix), &executor<B>(device)}};
}

template <class B>
std::vector<DeviceVariants> devices_of() {
  std::vector<DeviceVariants> found;
  for (const typename B::Device& device : B::devices()) found.push_back(variants_of<B>(device));
  return found;
}

/// The backends that Kiln knows, the best first.
std::vector<DeviceFamily> builtin_families();

}  // namespace kiln::detail
