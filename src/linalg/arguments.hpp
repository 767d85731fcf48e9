#pragma once

#include <algorithm>
#include <string_view>

#include "kiln/ops/autocast.hpp"
#include "linalg/primitives.hpp"

namespace kiln::detail::linalg {

/// A checked argument. Under `Autocast`, a half type becomes f32.
inline AnyTensor as_matrices(std::string_view op, const AnyTensor& given) {
  AnyTensor a = cast_up(decode(given));
  if (a.rank() < 2) fail("{}: expected matrices, got the shape {}", op, a.shape());
  if (a.dtype() != DType::f32 && a.dtype() != DType::f64)
    fail("{}: expected f32 or f64, got {}", op, a.dtype());
  return a;
}

inline AnyTensor as_squares(std::string_view op, const AnyTensor& given) {
  AnyTensor a = as_matrices(op, given);
  if (a.shape()[-2] != a.shape()[-1]) fail("{}: expected square matrices, got the shape {}", op, a.shape());
  return a;
}

/// `row_order` of a user's pivots.
inline AnyTensor checked_row_order(std::string_view op, const AnyTensor& factors, const AnyTensor& pivots) {
  const Shape& shape = factors.shape();
  const TensorSpec wanted{concat_shapes(batch_of(shape), std::min(shape[-2], shape[-1])), DType::i32};
  if (pivots.spec() != wanted)
    fail("{}: expected i32 pivots of shape {}, got {} {}", op, wanted.shape, pivots.dtype(), pivots.shape());
  const AnyTensor zero =
      zero_if_all((pivots >= 1) & (pivots <= shape[-2]), op, "a pivot is not a row, counted from 1");
  return row_order(clamp(pivots, 1, std::max<std::int64_t>(shape[-2], 1)), shape[-2]) + zero;
}

}  // namespace kiln::detail::linalg
