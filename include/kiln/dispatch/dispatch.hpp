#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "kiln/autodiff/autodiff.hpp"
#include "kiln/dispatch/device.hpp"

namespace kiln {

/// The backend that forwards to whichever backend a `Device` names. It is part of the target `kiln::kiln`.
class Dispatch {
 public:
  using Device = kiln::Device;
  using Handle = ops::Handle;

  static Device default_device() { return kiln::default_device(); }
  static std::string name(const Device& device) { return device.name(); }
  static Handle upload(const Device& device, const TensorSpec& spec, std::span<const std::byte> source);
  static void download(const Device& device, const Handle& handle, std::span<std::byte> target);
  static void sync(const Device& device);
  static ops::Results<Handle> run(const Device& device, const ops::Call& call, std::span<Handle> inputs);

 private:
  friend class detail::ExecutorFor<Dispatch>;

  static detail::Executor& kiln_below(const Device& device);
};

}  // namespace kiln
