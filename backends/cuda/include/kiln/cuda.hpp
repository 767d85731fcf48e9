#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kiln/runtime/engine_backend.hpp"

namespace kiln {

class Cuda;

/// An NVIDIA GPU, numbered as the driver numbers those that `CUDA_VISIBLE_DEVICES` leaves.
struct CudaDevice {
  using Backend = Cuda;

  int index = 0;

  friend bool operator==(const CudaDevice&, const CudaDevice&) = default;
};

/// The backend for NVIDIA GPUs of compute capability 7.5 or later. It opens the driver and NVRTC on first
/// use, and cuBLASLt and cuDNN where they are installed, so a program that links it starts without any of
/// them.
class Cuda : public detail::EngineBackend<Cuda, CudaDevice> {
 public:
  /// Such as "cuda:0".
  static std::string name(const Device& device);

  /// The GPUs that can be used. If there is none, it throws an `Error` that names the cause.
  static std::vector<Device> devices();

  /// What `fusion::registry<Cuda>()` starts with.
  static std::vector<std::shared_ptr<fusion::Provider>> fusion_providers();

  /// What runs the device's ops. Throws an `Error` if the device is not one of `devices()`.
  static detail::runtime::Engine& engine(const Device& device);
};

}  // namespace kiln
