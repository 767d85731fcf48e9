#pragma once

#include <utility>

#include "kiln/tensor/operators.hpp"

// The operators under PyTorch's names, and the divisions that round. An integer divided by zero gives 0, and
// leaves itself as the remainder.
namespace kiln {

/// `-x`.
template <class B>
Tensor<B> neg(Tensor<B> x) {
  return detail::unary(ops::Fn::neg, x);
}

/// `x + alpha * y`.
template <class X, class Y>
detail::TensorOf<X, Y> add(X x, Y y, Scalar alpha = 1) {
  return detail::typed<detail::OperandsBackend<X, Y>>(
      detail::combine_scaled(ops::Fn::add, detail::take_operand(x), detail::take_operand(y), alpha));
}

/// `x - alpha * y`.
template <class X, class Y>
detail::TensorOf<X, Y> sub(X x, Y y, Scalar alpha = 1) {
  return detail::typed<detail::OperandsBackend<X, Y>>(
      detail::combine_scaled(ops::Fn::sub, detail::take_operand(x), detail::take_operand(y), alpha));
}

/// `x * y`.
template <class X, class Y>
detail::TensorOf<X, Y> mul(X x, Y y) {
  return detail::binary(ops::Fn::mul, x, y);
}

/// How `div` rounds its quotient. Integers then stay integers.
enum class RoundingMode : std::uint8_t { trunc, floor };

/// `x / y`.
template <class X, class Y>
detail::TensorOf<X, Y> div(X x, Y y) {
  return detail::binary(ops::Fn::div, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> div(X x, Y y, RoundingMode mode) {
  return detail::binary(mode == RoundingMode::floor ? ops::Fn::floor_divide : ops::Fn::trunc_divide, x, y);
}

/// The quotient rounded down.
template <class X, class Y>
detail::TensorOf<X, Y> floor_divide(X x, Y y) {
  return detail::binary(ops::Fn::floor_divide, x, y);
}

/// What `floor_divide` leaves over, which has the sign of y.
template <class X, class Y>
detail::TensorOf<X, Y> remainder(X x, Y y) {
  return detail::binary(ops::Fn::remainder, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> operator%(X x, Y y) {
  return detail::binary(ops::Fn::remainder, x, y);
}

/// What a division that truncates leaves over, which has the sign of x.
template <class X, class Y>
detail::TensorOf<X, Y> fmod(X x, Y y) {
  return detail::binary(ops::Fn::fmod, x, y);
}

/// `==`, `!=`, `<`, `<=`, `>` and `>=`.
template <class X, class Y>
detail::TensorOf<X, Y> eq(X x, Y y) {
  return detail::binary(ops::Fn::eq, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> ne(X x, Y y) {
  return detail::binary(ops::Fn::ne, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> lt(X x, Y y) {
  return detail::binary(ops::Fn::lt, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> le(X x, Y y) {
  return detail::binary(ops::Fn::le, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> gt(X x, Y y) {
  return detail::binary(ops::Fn::gt, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> ge(X x, Y y) {
  return detail::binary(ops::Fn::ge, x, y);
}

/// `&`, `|`, `^`, `~`, `<<` and `>>`.
template <class X, class Y>
detail::TensorOf<X, Y> bitwise_and(X x, Y y) {
  return detail::binary(ops::Fn::bitwise_and, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> bitwise_or(X x, Y y) {
  return detail::binary(ops::Fn::bitwise_or, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> bitwise_xor(X x, Y y) {
  return detail::binary(ops::Fn::bitwise_xor, x, y);
}
template <class B>
Tensor<B> bitwise_not(Tensor<B> x) {
  return ~std::move(x);
}
template <class X, class Y>
detail::TensorOf<X, Y> bitwise_left_shift(X x, Y y) {
  return detail::binary(ops::Fn::shift_left, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> bitwise_right_shift(X x, Y y) {
  return detail::binary(ops::Fn::shift_right, x, y);
}

}  // namespace kiln
