#pragma once

#include <string>
#include <vector>

#include "kiln/runtime/engine_backend.hpp"

struct CUevent_st;
struct CUstream_st;

namespace kiln {

class Blob;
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
class Cuda : public EngineBackend<Cuda, CudaDevice> {
 public:
  /// Such as "cuda:0".
  static std::string name(const Device& device);

  /// The GPUs that can be used. If there is none, it throws an `Error` that names the cause.
  static std::vector<Device> devices();

  /// The GPU's name and memory. It creates no context.
  static DeviceInfo info(const Device& device);

  /// Makes Kiln queue all of the device's work on the application's `CUstream` or `cudaStream_t`, which must
  /// belong to the GPU's primary context, as those of CUDA's runtime do. Null is the legacy default stream.
  /// Kiln never destroys the stream, and uses it for as long as it uses the device. After the device's first
  /// use this is an `Error`, unless the stream is the same.
  static void adopt(const Device& device, CUstream_st* stream);

  /// The stream that takes the device's work, adopted or Kiln's own. Asking is a use of the device.
  static CUstream_st* stream(const Device& device);

  /// The `CUevent` or `cudaEvent_t` after which the blob's elements are there. It belongs to the blob. A blob
  /// from another backend is an `Error`.
  static CUevent_st* event(const Blob& blob);

  /// What `fusion::registry<Cuda>()` starts with.
  static std::vector<std::shared_ptr<fusion::Provider>> fusion_providers();

 private:
  friend EngineBackend;

  /// Throws an `Error` if the device is not one of `devices()`.
  static detail::runtime::Engine& kiln_engine(const Device& device);
};

}  // namespace kiln
