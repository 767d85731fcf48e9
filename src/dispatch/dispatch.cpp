#include "kiln/dispatch/dispatch.hpp"

#include "dispatch/family.hpp"

namespace kiln {

ops::Handle Dispatch::upload(const Device& device, const TensorSpec& spec,
                             std::span<const std::byte> source) {
  return device.entry_->executor->upload(spec, source);
}

void Dispatch::download(const Device& device, const Handle& handle, std::span<std::byte> target) {
  device.entry_->executor->download(handle, target);
}

void Dispatch::sync(const Device& device) { device.entry_->executor->sync(); }

ops::Results<ops::Handle> Dispatch::run(const Device& device, const ops::Call& call,
                                        std::span<Handle> inputs) {
  return device.entry_->executor->run(call, inputs);
}

detail::Executor& Dispatch::kiln_below(const Device& device) { return *device.entry_->executor; }

}  // namespace kiln
