#pragma once

#include "kiln/tensor/tensor.hpp"

namespace kiln {

/// The matrix product over the last two axes; the others broadcast. A vector counts as a row on the left and
/// as a column on the right. Both must have one dtype.
template <class B>
Tensor<B> matmul(Tensor<B> a, Tensor<B> b) {
  return detail::typed<B>(detail::matmul(detail::take_cast_down(a), detail::take_cast_down(b)));
}

/// `x` [..., in] times the transposed `weight` [out, in], plus `bias` [out] unless that is undefined.
template <class B>
Tensor<B> linear(Tensor<B> x, Tensor<B> weight, Tensor<B> bias = {}) {
  return detail::typed<B>(detail::linear(detail::take_cast_down(x), detail::take_cast_down(weight),
                                         detail::take_cast_down(bias)));
}

}  // namespace kiln
