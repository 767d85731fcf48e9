#pragma once

#include <utility>

#include "kiln/array/numbers.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {

/// Two operands as tensors of their promoted dtype. If `as_reals` is set, integers become f32.
inline std::pair<AnyTensor, AnyTensor> promoted_pair(const Operand& x, const Operand& y,
                                                     bool as_reals = true) {
  const DType dtype = promoted_type(x, y);
  const DType target = is_inexact(dtype) || !as_reals ? dtype : DType::f32;
  Executor& executor = (x.scalar ? y : x).tensor.executor();
  return {as_tensor(x, executor, target), as_tensor(y, executor, target)};
}

/// `formula` of a real tensor, computed in at least f32 and rounded once.
template <class Formula>
AnyTensor in_compute_type(std::string_view op, const AnyTensor& x, const Formula& formula) {
  const AnyTensor real = as_inexact(x);
  require_floating(op, real);
  return cast(formula(widen(real)), real.dtype());
}

}  // namespace kiln::detail
