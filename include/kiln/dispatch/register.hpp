#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/dispatch/device.hpp"
#include "kiln/fusion/fusion.hpp"

namespace kiln {
namespace detail {

/// A device of some backend, not yet started.
struct FoundDevice {
  std::string name;
  /// A function, since options may change what a device stands for until its first use.
  std::function<DeviceInfo()> info;
  Executor* fused;
  Executor* unfused;
};

/// Throws an `Error` that gives the reason if there is no device.
using FindDevices = std::vector<FoundDevice> (*)();

template <class B>
std::vector<FoundDevice> find_devices() {
  std::vector<FoundDevice> found;
  for (const typename B::Device& device : B::devices()) {
    found.push_back({B::name(device), [device] { return B::info(device); }, &executor<Fusion<B>>(device),
                     &executor<B>(device)});
  }
  return found;
}

void register_family(std::string_view name, FindDevices find);

}  // namespace detail

/// Lets `Device`, `devices()` and `KILN_DEVICE` know the devices of `B` as `name`, `name:N` and
/// `name-nofusion`. `auto` never picks one. The name is letters, digits and underscores, in any case; one
/// that is taken is an `Error`.
///
/// `B::devices()` lists the devices or throws an `Error` that says why there is none. It is called once, on
/// first need. `B::info(device)` describes one.
template <class B>
void register_backend(std::string_view name) {
  static_assert(detail::check_backend<B>());
  constexpr bool is_listed = requires { B::devices(); };
  constexpr bool is_described = requires { B::info(B::default_device()); };
  static_assert(is_listed, "register_backend needs: static std::vector<Device> devices()");
  static_assert(is_described, "register_backend needs: static DeviceInfo info(const Device&)");
  if constexpr (is_listed && is_described) detail::register_family(name, &detail::find_devices<B>);
}

}  // namespace kiln
