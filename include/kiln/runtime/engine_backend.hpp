#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "kiln/core/fwd.hpp"
#include "kiln/ops/executor.hpp"

namespace kiln::detail {
namespace runtime {

class Engine;

/// A function, so that the engine's definition stays out of the public headers.
Executor& as_executor(Engine& engine);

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
    return below(device).upload(spec, source);
  }
  static void download(const Device& device, const Handle& handle, std::span<std::byte> target) {
    below(device).download(handle, target);
  }
  static ops::Results<Handle> run(const Device& device, const ops::Call& call, std::span<Handle> inputs) {
    return below(device).run(call, inputs);
  }
  static void sync(const Device& device) { below(device).sync(); }

 private:
  friend Self;
  friend class ExecutorFor<Self>;

  EngineBackend() = default;
  static Executor& below(const Device& device) { return runtime::as_executor(Self::engine(device)); }
};

}  // namespace kiln::detail
