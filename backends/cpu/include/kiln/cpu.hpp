#pragma once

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
class Cpu : public EngineBackend<Cpu, CpuDevice> {
 public:
  /// Always "cpu".
  static std::string name(const Device& device);
  /// The one device.
  static std::vector<Device> devices();
  /// The processor's name, and the host's memory.
  static DeviceInfo info(const Device& device);

  /// The fusion providers that `fusion::registry<Cpu>()` starts with.
  static std::vector<std::shared_ptr<fusion::Provider>> fusion_providers();

 private:
  friend EngineBackend;

  static detail::runtime::Engine& kiln_engine(const Device& device);
};

}  // namespace kiln
