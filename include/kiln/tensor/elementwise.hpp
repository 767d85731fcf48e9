#pragma once

#include <type_traits>
#include <utility>

#include "kiln/tensor/tensor.hpp"

// Operands broadcast and promote as in PyTorch, and a number may stand for either of two. Functions of real
// numbers, division included, turn integer tensors into f32.
namespace kiln {
namespace detail {

/// The backend of two operands of which at least one is a tensor. Has no `Type` for other pairs.
template <class X, class Y>
struct SharedBackend {};
template <class B>
struct SharedBackend<Tensor<B>, Tensor<B>> {
  using Type = B;
};
template <class B, std::convertible_to<Scalar> Y>
struct SharedBackend<Tensor<B>, Y> {
  using Type = B;
};
template <std::convertible_to<Scalar> X, class B>
struct SharedBackend<X, Tensor<B>> {
  using Type = B;
};

template <class X, class Y>
using TensorOf = Tensor<typename SharedBackend<X, Y>::Type>;

template <class X, class B>
concept OperandOn = std::same_as<X, Tensor<B>> || std::convertible_to<X, Scalar>;

template <class X>
Operand take_operand(X& x) {
  if constexpr (std::is_convertible_v<X, Scalar>) {
    return x;
  } else {
    return erase(std::move(x));
  }
}

template <class B>
Tensor<B> unary(Fn fn, Tensor<B>& x) {
  return typed<B>(map(fn, take_operand(x)));
}

template <class X, class Y>
TensorOf<X, Y> binary(Fn fn, X& x, Y& y) {
  return typed<typename SharedBackend<X, Y>::Type>(map(fn, take_operand(x), take_operand(y)));
}

template <class B, class Y>
Tensor<B>& assign(Fn fn, Tensor<B>& x, Y& y) {
  map_assign(fn, TensorAccess::any(x), take_operand(y));
  return x;
}

}  // namespace detail

/// Arithmetic.
template <class B>
Tensor<B> operator-(Tensor<B> x) {
  return detail::unary(ops::Fn::neg, x);
}
template <class X, class Y>
detail::TensorOf<X, Y> operator+(X x, Y y) {
  return detail::binary(ops::Fn::add, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> operator-(X x, Y y) {
  return detail::binary(ops::Fn::sub, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> operator*(X x, Y y) {
  return detail::binary(ops::Fn::mul, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> operator/(X x, Y y) {
  return detail::binary(ops::Fn::div, x, y);
}

/// Gives `x` a new value of the same shape and dtype. Its copies and views keep the old one.
template <class B, detail::OperandOn<B> Y>
Tensor<B>& operator+=(Tensor<B>& x, Y y) {
  return detail::assign(ops::Fn::add, x, y);
}
template <class B, detail::OperandOn<B> Y>
Tensor<B>& operator-=(Tensor<B>& x, Y y) {
  return detail::assign(ops::Fn::sub, x, y);
}
template <class B, detail::OperandOn<B> Y>
Tensor<B>& operator*=(Tensor<B>& x, Y y) {
  return detail::assign(ops::Fn::mul, x, y);
}
template <class B, detail::OperandOn<B> Y>
Tensor<B>& operator/=(Tensor<B>& x, Y y) {
  return detail::assign(ops::Fn::div, x, y);
}

/// Comparisons, which give bool tensors.
template <class X, class Y>
detail::TensorOf<X, Y> operator==(X x, Y y) {
  return detail::binary(ops::Fn::eq, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> operator!=(X x, Y y) {
  return detail::binary(ops::Fn::ne, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> operator<(X x, Y y) {
  return detail::binary(ops::Fn::lt, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> operator<=(X x, Y y) {
  return detail::binary(ops::Fn::le, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> operator>(X x, Y y) {
  return detail::binary(ops::Fn::gt, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> operator>=(X x, Y y) {
  return detail::binary(ops::Fn::ge, x, y);
}

/// Bitwise for integers, logical for bools.
template <class X, class Y>
detail::TensorOf<X, Y> operator&(X x, Y y) {
  return detail::binary(ops::Fn::bitwise_and, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> operator|(X x, Y y) {
  return detail::binary(ops::Fn::bitwise_or, x, y);
}

/// The larger of the two; NaN if either is.
template <class X, class Y>
detail::TensorOf<X, Y> maximum(X x, Y y) {
  return detail::binary(ops::Fn::maximum, x, y);
}

/// The smaller of the two; NaN if either is.
template <class X, class Y>
detail::TensorOf<X, Y> minimum(X x, Y y) {
  return detail::binary(ops::Fn::minimum, x, y);
}

/// `x` where the bool `condition` holds, else `y`.
template <class B, detail::OperandOn<B> X, detail::OperandOn<B> Y>
Tensor<B> where(Tensor<B> condition, X x, Y y) {
  return detail::typed<B>(
      detail::where(detail::erase(std::move(condition)), detail::take_operand(x), detail::take_operand(y)));
}

/// `x * x`.
template <class B>
Tensor<B> square(Tensor<B> x) {
  return x * x;
}

/// The absolute value.
template <class B>
Tensor<B> abs(Tensor<B> x) {
  return detail::unary(ops::Fn::abs, x);
}

/// -1, 0 or 1; 0 for NaN.
template <class B>
Tensor<B> sign(Tensor<B> x) {
  return detail::unary(ops::Fn::sign, x);
}

/// `max(x, 0)`.
template <class B>
Tensor<B> relu(Tensor<B> x) {
  return detail::unary(ops::Fn::relu, x);
}

/// Rounded down.
template <class B>
Tensor<B> floor(Tensor<B> x) {
  return detail::unary(ops::Fn::floor, x);
}

/// Rounded up.
template <class B>
Tensor<B> ceil(Tensor<B> x) {
  return detail::unary(ops::Fn::ceil, x);
}

/// Rounded to the nearest integer, halves to the even one.
template <class B>
Tensor<B> round(Tensor<B> x) {
  return detail::unary(ops::Fn::round, x);
}

/// The square root.
template <class B>
Tensor<B> sqrt(Tensor<B> x) {
  return detail::unary(ops::Fn::sqrt, x);
}

/// `1 / sqrt(x)`.
template <class B>
Tensor<B> rsqrt(Tensor<B> x) {
  return detail::unary(ops::Fn::rsqrt, x);
}

/// `e` to the power of x.
template <class B>
Tensor<B> exp(Tensor<B> x) {
  return detail::unary(ops::Fn::exp, x);
}

/// `exp(x) - 1`, accurate near 0.
template <class B>
Tensor<B> expm1(Tensor<B> x) {
  return detail::unary(ops::Fn::expm1, x);
}

/// The natural logarithm.
template <class B>
Tensor<B> log(Tensor<B> x) {
  return detail::unary(ops::Fn::log, x);
}

/// The sine.
template <class B>
Tensor<B> sin(Tensor<B> x) {
  return detail::unary(ops::Fn::sin, x);
}

/// The cosine.
template <class B>
Tensor<B> cos(Tensor<B> x) {
  return detail::unary(ops::Fn::cos, x);
}

/// The hyperbolic tangent.
template <class B>
Tensor<B> tanh(Tensor<B> x) {
  return detail::unary(ops::Fn::tanh, x);
}

/// `1 / (1 + exp(-x))`.
template <class B>
Tensor<B> sigmoid(Tensor<B> x) {
  return detail::unary(ops::Fn::sigmoid, x);
}

/// Whether each element is NaN.
template <class B>
Tensor<B> isnan(Tensor<B> x) {
  return detail::unary(ops::Fn::isnan, x);
}

/// Whether each element is zero.
template <class B>
Tensor<B> logical_not(Tensor<B> x) {
  return detail::unary(ops::Fn::logical_not, x);
}

}  // namespace kiln
