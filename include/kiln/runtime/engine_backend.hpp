#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "kiln/ops/backend.hpp"
#include "kiln/runtime/stats.hpp"

namespace kiln::detail {
namespace runtime {

class Engine;

// The engine's entry points, so that its definition stays out of the public headers.
ops::Handle upload(Engine& engine, const TensorSpec& spec, std::span<const std::byte> source);
void download(Engine& engine, const ops::Handle& handle, std::span<std::byte> target);
ops::Results<ops::Handle> run(Engine& engine, const ops::Call& call, std::span<ops::Handle> inputs);
void sync(Engine& engine);
Stats stats(Engine& engine);

}  // namespace runtime

/// The members of `Backend` for a backend whose devices are each run by a `runtime::Engine`.
/// `Self` supplies `name(device)` and `engine(device)`.
template <class Self, class DeviceType>
class EngineBackend {
 public:
  using Device = DeviceType;
  using Handle = ops::Handle;

  static Device default_device() { return {}; }
  static Handle upload(const Device& device, const TensorSpec& spec, std::span<const std::byte> source) {
    return runtime::upload(Self::engine(device), spec, source);
  }
  static void download(const Device& device, const Handle& handle, std::span<std::byte> target) {
    runtime::download(Self::engine(device), handle, target);
  }
  static ops::Results<Handle> run(const Device& device, const ops::Call& call, std::span<Handle> inputs) {
    return runtime::run(Self::engine(device), call, inputs);
  }
  static void sync(const Device& device) { runtime::sync(Self::engine(device)); }
  static Stats stats(const Device& device) { return runtime::stats(Self::engine(device)); }

 private:
  friend Self;
  EngineBackend() = default;
};

}  // namespace kiln::detail
