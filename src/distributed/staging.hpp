#pragma once

#include <span>

#include "distributed/wire.hpp"
#include "kiln/core/host_data.hpp"
#include "runtime/engine.hpp"

// The way of a device's array through the host.
namespace kiln::detail::distributed {

/// MPI counts in an `int`.
inline constexpr std::int64_t most_elements = (std::int64_t{1} << 31) - 1;

/// Waits for the device.
inline Bytes bytes_of(runtime::Engine& engine, const runtime::ArrayRef& array) {
  Bytes bytes = host_vector<std::byte>(array->spec().bytes());
  engine.download(array, bytes);
  return bytes;
}

inline runtime::Arrays array_of(runtime::Engine& engine, const TensorSpec& spec, const Bytes& bytes) {
  return runtime::Arrays::of(runtime::ArrayRef::downcast(engine.upload(spec, bytes)));
}

}  // namespace kiln::detail::distributed
