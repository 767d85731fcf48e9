#pragma once

#include <kiln/runtime/engine_backend.hpp>

namespace toy {

class Toy;

struct ToyDevice {
  using Backend = Toy;
  friend bool operator==(const ToyDevice&, const ToyDevice&) = default;
};

/// A whole backend, written against Kiln's public headers alone. Its device is an interpreter on the host.
class Toy : public kiln::EngineBackend<Toy, ToyDevice> {
 public:
  static std::string name(const Device& /*device*/) { return "toy"; }
  static std::unique_ptr<kiln::Driver> make_driver(const Device& device);

  // For `kiln::register_backend`.
  static std::vector<Device> devices() { return {Device{}}; }
  static kiln::DeviceInfo info(const Device& /*device*/) {
    return {.hardware = "Toy interpreter", .memory_bytes = std::size_t{1} << 30, .is_software = true};
  }
};

}  // namespace toy
