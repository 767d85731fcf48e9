#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kiln/core/fwd.hpp"
#include "kiln/ops/executor.hpp"
#include "kiln/runtime/device_info.hpp"
#include "kiln/runtime/driver.hpp"

namespace kiln {
namespace detail {
namespace runtime {

class Engine;

/// Upcasts out of line, so that the engine's definition stays out of the public headers.
Executor& as_executor(Engine& engine);

/// Returns the engine in `slot`. If there is none yet, exactly one thread creates it.
Executor& start_engine(std::atomic<Executor*>& slot,
                       const std::function<std::unique_ptr<Driver>()>& make_driver);

}  // namespace runtime

/// The fusion providers whose optimizations any engine can run.
std::vector<std::shared_ptr<kiln::fusion::Provider>> engine_fusion_providers();

}  // namespace detail

/// The base of a backend that gets every op, fusion, capture and a memory pool from a `Driver`. `Self` adds:
///
///     static std::string name(const Device& device);
///     static std::unique_ptr<Driver> make_driver(const Device& device);
///
/// A device's driver is made at its first use, and lives until the process ends. `DeviceType` is a struct
/// that can be compared with `==` and that names `Self` as `Backend`.
template <class Self, class DeviceType>
class EngineBackend {
 public:
  using Device = DeviceType;
  using Handle = ops::Handle;

  static Device default_device() { return {}; }
  static Handle upload(const Device& device, const TensorSpec& spec, std::span<const std::byte> source) {
    return kiln_below(device).upload(spec, source);
  }
  static void download(const Device& device, const Handle& handle, std::span<std::byte> target) {
    kiln_below(device).download(handle, target);
  }
  static ops::Results<Handle> run(const Device& device, const ops::Call& call, std::span<Handle> inputs) {
    return kiln_below(device).run(call, inputs);
  }
  static void sync(const Device& device) { kiln_below(device).sync(); }

  /// What `fusion::registry<Self>()` starts with. `Self` may hide it with a list of its own.
  static std::vector<std::shared_ptr<fusion::Provider>> fusion_providers() {
    return detail::engine_fusion_providers();
  }

 private:
  friend Self;
  friend class detail::ExecutorFor<Self>;

  EngineBackend() = default;

  static detail::Executor& kiln_below(const Device& device) {
    // The built-in backends own their engines.
    if constexpr (requires { Self::kiln_engine(device); }) {
      return detail::runtime::as_executor(Self::kiln_engine(device));
    } else if constexpr (requires { Self::make_driver(device); }) {
      using Slot = std::atomic<detail::Executor*>;
      static detail::Immortal<detail::AppendOnlyMap<Device, Slot, 1>> engines;
      Slot& slot = engines->find_or_make(device, 0, [] { return Slot(nullptr); });
      if (detail::Executor* const started = slot.load(std::memory_order_acquire)) return *started;
      return detail::runtime::start_engine(slot, [&] { return Self::make_driver(device); });
    } else {
      static_assert(sizeof(Self) == 0,
                    "an EngineBackend needs: static std::unique_ptr<Driver> make_driver(device)");
    }
  }
};

}  // namespace kiln
