#pragma once

#include <utility>

#include "kiln/tensor/operators.hpp"

// The functions of <cmath> and their kin, element by element.
namespace kiln {

/// `x * x`.
template <class B>
Tensor<B> square(Tensor<B> x) {
  x = detail::typed<B>(detail::take_cast_up(x));
  return x * x;
}

template <class B>
Tensor<B> abs(Tensor<B> x) {
  return detail::unary(ops::Fn::abs, x);
}

/// -1, 0 or 1; 0 for NaN.
template <class B>
Tensor<B> sign(Tensor<B> x) {
  return detail::unary(ops::Fn::sign, x);
}

template <class B>
Tensor<B> floor(Tensor<B> x) {
  return detail::unary(ops::Fn::floor, x);
}

template <class B>
Tensor<B> ceil(Tensor<B> x) {
  return detail::unary(ops::Fn::ceil, x);
}

/// Rounded towards zero.
template <class B>
Tensor<B> trunc(Tensor<B> x) {
  return detail::unary(ops::Fn::trunc, x);
}

/// Rounded to the nearest integer, halves to the even one.
template <class B>
Tensor<B> round(Tensor<B> x) {
  return detail::unary(ops::Fn::round, x);
}

/// Rounded to a multiple of `10^-decimals`.
template <class B>
Tensor<B> round(Tensor<B> x, int decimals) {
  return detail::typed<B>(detail::round(detail::erase(std::move(x)), decimals));
}

/// `1 / x`.
template <class B>
Tensor<B> reciprocal(Tensor<B> x) {
  return 1.0 / detail::typed<B>(detail::take_cast_up(x));
}

template <class B>
Tensor<B> sqrt(Tensor<B> x) {
  return detail::unary(ops::Fn::sqrt, x);
}

/// `1 / sqrt(x)`.
template <class B>
Tensor<B> rsqrt(Tensor<B> x) {
  return detail::cast_up_unary(ops::Fn::rsqrt, x);
}

/// x to the power of y. An integer tensor takes no negative integer number for y.
template <class X, class Y>
detail::TensorOf<X, Y> pow(X x, Y y) {
  return detail::typed<detail::OperandsBackend<X, Y>>(
      detail::pow(detail::take_cast_up_operand(x), detail::take_cast_up_operand(y)));
}

template <class B>
Tensor<B> exp(Tensor<B> x) {
  return detail::cast_up_unary(ops::Fn::exp, x);
}

/// 2 to the power of x.
template <class B>
Tensor<B> exp2(Tensor<B> x) {
  return detail::unary(ops::Fn::exp2, x);
}

/// `exp(x) - 1`, accurate near 0.
template <class B>
Tensor<B> expm1(Tensor<B> x) {
  return detail::cast_up_unary(ops::Fn::expm1, x);
}

template <class B>
Tensor<B> log(Tensor<B> x) {
  return detail::cast_up_unary(ops::Fn::log, x);
}

template <class B>
Tensor<B> log2(Tensor<B> x) {
  return detail::cast_up_unary(ops::Fn::log2, x);
}

template <class B>
Tensor<B> log10(Tensor<B> x) {
  return detail::cast_up_unary(ops::Fn::log10, x);
}

/// `log(1 + x)`, accurate near 0.
template <class B>
Tensor<B> log1p(Tensor<B> x) {
  return detail::cast_up_unary(ops::Fn::log1p, x);
}

/// `log(exp(x) + exp(y))`, without its overflow.
template <class X, class Y>
detail::TensorOf<X, Y> logaddexp(X x, Y y) {
  return detail::binary(ops::Fn::logaddexp, x, y);
}

template <class B>
Tensor<B> sin(Tensor<B> x) {
  return detail::unary(ops::Fn::sin, x);
}

template <class B>
Tensor<B> cos(Tensor<B> x) {
  return detail::unary(ops::Fn::cos, x);
}

template <class B>
Tensor<B> tan(Tensor<B> x) {
  return detail::cast_up_unary(ops::Fn::tan, x);
}

template <class B>
Tensor<B> asin(Tensor<B> x) {
  return detail::cast_up_unary(ops::Fn::asin, x);
}

template <class B>
Tensor<B> acos(Tensor<B> x) {
  return detail::cast_up_unary(ops::Fn::acos, x);
}

template <class B>
Tensor<B> atan(Tensor<B> x) {
  return detail::unary(ops::Fn::atan, x);
}

/// The angle of the point (x, y), from -pi to pi.
template <class Y, class X>
detail::TensorOf<Y, X> atan2(Y y, X x) {
  return detail::binary(ops::Fn::atan2, y, x);
}

template <class B>
Tensor<B> sinh(Tensor<B> x) {
  return detail::cast_up_unary(ops::Fn::sinh, x);
}

template <class B>
Tensor<B> cosh(Tensor<B> x) {
  return detail::cast_up_unary(ops::Fn::cosh, x);
}

template <class B>
Tensor<B> tanh(Tensor<B> x) {
  return detail::unary(ops::Fn::tanh, x);
}

template <class B>
Tensor<B> asinh(Tensor<B> x) {
  return detail::unary(ops::Fn::asinh, x);
}

template <class B>
Tensor<B> acosh(Tensor<B> x) {
  return detail::unary(ops::Fn::acosh, x);
}

template <class B>
Tensor<B> atanh(Tensor<B> x) {
  return detail::unary(ops::Fn::atanh, x);
}

/// The error function.
template <class B>
Tensor<B> erf(Tensor<B> x) {
  return detail::unary(ops::Fn::erf, x);
}

/// `1 - erf(x)`, accurate for large x.
template <class B>
Tensor<B> erfc(Tensor<B> x) {
  return detail::unary(ops::Fn::erfc, x);
}

/// `start + weight * (end - start)`, exact at weights 0 and 1.
template <class B, detail::OperandOn<B> Weight>
Tensor<B> lerp(Tensor<B> start, Tensor<B> end, Weight weight) {
  return detail::typed<B>(detail::map(ops::Fn::lerp, detail::take_operand(start), detail::take_operand(end),
                                      detail::take_operand(weight)));
}

}  // namespace kiln
