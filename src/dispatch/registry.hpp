#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/dispatch/device.hpp"
#include "kiln/ops/executor.hpp"
#include "kiln/runtime/stats.hpp"

namespace kiln::detail {

/// What a `Device` stands for.
struct DeviceEntry {
  std::string name;
  Executor* executor;
  std::function<Stats()> stats;

  Device device() const { return Device(*this); }
};

/// The devices of one backend, whose names start with `name`.
struct DeviceFamily {
  std::string_view name;
  /// Called once, on first need. Throws an `Error` that gives the reason if there is no device.
  std::vector<DeviceEntry> (*find_devices)();
};

template <class B>
std::vector<DeviceEntry> entries_of() {
  std::vector<DeviceEntry> entries;
  for (const typename B::Device& device : B::devices()) {
    entries.push_back({B::name(device), &executor<B>(device), [device] { return B::stats(device); }});
  }
  return entries;
}

/// The backends that Kiln knows, the best first.
std::vector<DeviceFamily> builtin_families();

}  // namespace kiln::detail
