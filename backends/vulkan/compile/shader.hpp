#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "vulkan/api/capabilities.hpp"

namespace kiln::detail::vulkan {

/// A compute shader in GLSL, and what it needs of a device.
struct Shader {
  /// Error messages call the shader this.
  std::string name;
  /// This GLSL follows kernels/prelude.glsl and kernels/elements.glsl.
  std::string text;

  int threads = 0;
  std::size_t parameter_bytes = 0;
  std::size_t shared_bytes = 0;
  bool uses_int64 = false;
  bool uses_float64 = false;
  bool uses_buffer_int64_atomics = false;
  bool uses_shared_int64_atomics = false;
  /// Whether its threads may read what others have stored in device memory.
  bool shares_device_memory = false;
  /// Likewise, but only within a workgroup, and after `share_stores`.
  bool shares_within_workgroup = false;
  bool uses_subgroups = false;
  /// The dtype of the factors, if it multiplies cooperative matrices.
  std::optional<DType> matrix_dtype = {};
  bool multiplies_bytes = false;
  /// Whether the driver may fuse and reorder arithmetic.
  bool may_contract = false;
};

/// The push constants before a shader's parameters, or before their address.
struct LaunchHeader {
  std::int32_t first_workgroup = 0;
  std::int32_t padding = 0;
};

/// Whether a shader's parameters are too many to be push constants.
bool has_parameters_in_memory(const Shader& shader, const Capabilities& device);

/// Returns the whole GLSL source, or throws an `Error` that names what the device lacks to run it.
std::string complete_source(const Shader& shader, const Capabilities& device);

}  // namespace kiln::detail::vulkan
