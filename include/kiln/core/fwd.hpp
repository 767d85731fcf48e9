#pragma once

namespace kiln {

class Dispatch;
class Gradients;

namespace fusion {
class Provider;
}

namespace checkpointing {
/// The default strategy of `Autodiff`: what a gradient rule needs is kept until backward, unless a GPU can
/// compute it again inside a fused kernel from what is kept anyway.
struct KeepAll {};
}  // namespace checkpointing

template <class B, class Checkpointing = checkpointing::KeepAll>
class Autodiff;

/// The backend of `Tensor<>`: differentiable, on a device chosen at run time.
using Default = Autodiff<Dispatch>;

template <class B = Default>
class Tensor;

}  // namespace kiln
