#include "kiln/tensor/dropout.hpp"

#include "core/fail.hpp"
#include "kiln/tensor/random.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {

AnyTensor dropout(AnyTensor x, double p, bool training) {
  if (!(p >= 0 && p <= 1)) fail("dropout: expected a probability from 0 to 1, got {}", p);
  if (!training || p == 0) return x;
  if (!is_floating(x.dtype())) fail("dropout: expected a floating dtype, got {}", x.dtype());
  // The draws are f32 whatever x is, since a half type has too few values for a small `p`.
  AnyTensor is_kept = map(Fn::ge, random(x.executor(), {{x.shape(), DType::f32}}), p);
  return std::move(x) * std::move(is_kept) * (p == 1 ? 0 : 1 / (1 - p));
}

}  // namespace kiln::detail
