#pragma once

#include <utility>

#include "kiln/tensor/tensor.hpp"

namespace kiln {

/// The matrix product over the last two axes; the others broadcast. A vector counts as a row on the left and
/// as a column on the right. Both must have one dtype.
template <class B>
Tensor<B> matmul(Tensor<B> a, Tensor<B> b) {
  return detail::typed<B>(detail::matmul(detail::take_lowered(a), detail::take_lowered(b)));
}

/// `x` [..., in] times the transposed `weight` [out, in], plus `bias` [out] unless that is undefined.
template <class B>
Tensor<B> linear(Tensor<B> x, Tensor<B> weight, Tensor<B> bias = {}) {
  return detail::typed<B>(
      detail::linear(detail::take_lowered(x), detail::take_lowered(weight), detail::take_lowered(bias)));
}

}  // namespace kiln
