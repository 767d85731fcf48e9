#pragma once

#include <span>

#include "autodiff/step.hpp"

namespace kiln::detail::autodiff {

/// The gradients of all inputs that a step wants, from one launch of the kernel's derived gradient.
AnyTensors kernel_gradients(const ops::Kernel& op, std::span<const AnyTensor> inputs, const Step& step);

}  // namespace kiln::detail::autodiff
