#pragma once

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// The row-major positions of the elements that are not zero. Waits for the device to learn their count.
AnyTensor positions_of_true(AnyTensor x);

}  // namespace kiln::detail
