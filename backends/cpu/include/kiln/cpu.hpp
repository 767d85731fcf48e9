#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kiln/runtime/engine_backend.hpp"

namespace kiln {

class Cpu;

/// The host's processors, which together are one device.
struct CpuDevice {
  using Backend = Cpu;

  friend bool operator==(const CpuDevice&, const CpuDevice&) = default;
};

/// The backend that runs on the host, on `get_num_threads()` threads and with the widest vector instructions
/// that the processor has. An op has ended when its call returns.
class Cpu : public detail::EngineBackend<Cpu, CpuDevice> {
 public:
  /// Always "cpu".
  static std::string name(const Device& device);
  /// The one device.
  static std::vector<Device> devices();

  /// What `fusion::registry<Cpu>()` starts with.
  static std::vector<std::shared_ptr<fusion::Provider>> fusion_providers();

  static detail::runtime::Engine& engine(const Device& device);
};

}  // namespace kiln
