#pragma once

#include <utility>

#include "ops/operators.hpp"

namespace kiln::detail {

/// Runs `op`, in f32 for half types. The op adds in place, and a bf16 sum of ones would stall at 256.
inline AnyTensor accumulate(const ops::ScatterAdd& op, AnyTensor x, AnyTensor index, AnyTensor source) {
  const DType dtype = x.dtype();
  if (is_half(dtype) && source.dtype() == dtype) {
    x = widen(std::move(x));
    source = widen(std::move(source));
  }
  return cast(run(op, std::move(x), std::move(index), std::move(source)), dtype);
}

}  // namespace kiln::detail
