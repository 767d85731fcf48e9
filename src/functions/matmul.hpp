#pragma once

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// `a @ b + addend` for a matrix b, with a's leading axes folded into its rows. One large product is faster
/// than many small ones, and b's gradient needs no sum over the batch. The optional addend is a row of the
/// same dtype.
AnyTensor multiply_rows(AnyTensor a, AnyTensor b, AnyTensor addend);

}  // namespace kiln::detail
