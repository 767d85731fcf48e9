#pragma once

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// The first result of `op`, from its inputs followed by its other results.
AnyTensor normalized(const ops::Normalize& op, AnyTensors operands);

/// The gradient of a weight or a bias, from the terms at each of x's elements.
AnyTensor parameter_gradient(const ops::Normalize& op, AnyTensor terms, const TensorSpec& parameter);

}  // namespace kiln::detail
