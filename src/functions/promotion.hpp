#pragma once

#include <initializer_list>

#include "kiln/ops/functions.hpp"

namespace kiln::detail {

using Operands = std::initializer_list<Operand*>;

/// PyTorch's promotion: tensors with axes decide; then rank-0 tensors and then numbers count only if they are
/// of a higher category (bool, integer, real, complex).
DType promote(Fn fn, Operands operands);

}  // namespace kiln::detail
