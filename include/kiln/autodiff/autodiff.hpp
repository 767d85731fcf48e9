#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "kiln/autodiff/gradients.hpp"
#include "kiln/autodiff/graph.hpp"
#include "kiln/autodiff/no_grad.hpp"
#include "kiln/core/fwd.hpp"

namespace kiln {

/// Adds reverse-mode gradients to a backend. Gradient rules run on `B`, so they are as fast as its other ops.
/// `Checkpointing` is `checkpointing::KeepAll` or `checkpointing::Balanced`.
template <class B, class Checkpointing>
class Autodiff {
  static_assert(detail::check_backend<B>());
  static_assert(!Differentiable<B>, "B is differentiable already");
  static_assert(checkpointing::Strategy<Checkpointing>, "unknown checkpointing strategy");

 public:
  using Device = typename B::Device;
  using Handle = ops::Handle;

  static Device default_device() { return B::default_device(); }
  static std::string name(const Device& device) { return B::name(device); }
  static void sync(const Device& device) { B::sync(device); }

  static Handle upload(const Device& device, const TensorSpec& spec, std::span<const std::byte> source) {
    return kiln_wrap(device, B::upload(device, spec, source));
  }
  static void download(const Device& device, const Handle& handle, std::span<std::byte> target) {
    kiln_below(device).download(kiln_unwrap(*handle), target);
  }
  static ops::Results<Handle> run(const Device& device, const ops::Call& call, std::span<Handle> inputs) {
    return detail::autodiff::run(kiln_below(device), call, inputs,
                                 detail::autodiff::strategy_of<Checkpointing>);
  }

 private:
  friend class detail::ExecutorFor<Autodiff>;

  static detail::Executor& kiln_below(const Device& device) { return detail::executor<B>(device); }
  static const ops::Handle& kiln_unwrap(const ops::Value& value) {
    return static_cast<const detail::autodiff::Variable&>(value).value.handle();
  }
  static Handle kiln_wrap(const Device& device, ops::Handle inner) {
    return Ref<detail::autodiff::Variable>::make(detail::AnyTensor(std::move(inner), kiln_below(device)));
  }
};

}  // namespace kiln
