#pragma once

#include <type_traits>

#include "kiln/autodiff/autodiff.hpp"

namespace kiln {

/// The default adapter of `to_backend`. It copies through host memory, or shares the elements where both ends
/// are one physical device.
struct HostTransfer {};

namespace detail::autodiff {

/// Copies a tensor from another executor to `target`. Neither executor is differentiable.
using Copy = AnyTensor (*)(const AnyTensor& tensor, Executor& target);

/// One end of a transfer.
struct Terminal {
  Executor* executor;
  bool is_differentiable;
};

/// Copies `source` to `target` with `forward`. If it is tracked, `backward` copies its gradient back.
AnyTensor transfer(const AnyTensor& source, bool is_differentiable, const Terminal& target, Copy forward,
                   Copy backward);

/// `B` without its `Autodiff`.
template <class B>
struct Plain {
  using Type = B;
};
template <class B, class Checkpointing>
struct Plain<Autodiff<B, Checkpointing>> {
  using Type = B;
};

template <class Adapter, class From, class To, bool IsForward>
AnyTensor adapt(const AnyTensor& tensor, Executor& target) {
  const typename To::Device& device = static_cast<ExecutorFor<To>&>(target).device();
  if constexpr (std::is_same_v<Adapter, HostTransfer>) {
    return detail::transfer(tensor, target);
  } else if constexpr (IsForward) {
    return erase<To>(Adapter::forward(typed<From>(tensor), device));
  } else {
    return erase<To>(Adapter::backward(typed<From>(tensor), device));
  }
}

}  // namespace detail::autodiff

/// The tensor on a device of backend `Dst`. For a tracked tensor this is one node of the graph, so `Dst` must
/// then be differentiable too.
///
/// An adapter has two static functions over the backends without their `Autodiff`, here `S` and `D`:
/// `Tensor<D> forward(const Tensor<S>& value, const D::Device& to)`, which runs once, and
/// `Tensor<S> backward(const Tensor<D>& gradient, const S::Device& to)`, which runs once for each backward
/// pass. Both keep the shape and the dtype. Higher derivatives take each as the other's gradient.
template <Backend Dst, class Adapter = HostTransfer, class Src>
Tensor<Dst> to_backend(const Tensor<Src>& tensor,
                       const typename Dst::Device& device = Dst::default_device()) {
  using From = typename detail::autodiff::Plain<Src>::Type;
  using To = typename detail::autodiff::Plain<Dst>::Type;
  detail::autodiff::Copy backward = nullptr;
  if constexpr (Differentiable<Src> && Differentiable<Dst>)
    backward = &detail::autodiff::adapt<Adapter, To, From, false>;
  return detail::typed<Dst>(detail::autodiff::transfer(
      detail::erase(tensor), Differentiable<Src>, {&detail::executor<Dst>(device), Differentiable<Dst>},
      &detail::autodiff::adapt<Adapter, From, To, true>, backward));
}

}  // namespace kiln
