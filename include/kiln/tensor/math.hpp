#pragma once

#include <utility>

#include "kiln/tensor/operators.hpp"

// The functions of <cmath> and their kin, element by element.
namespace kiln {

/// `x * x`.
template <class B>
Tensor<B> square(Tensor<B> x) {
  x = detail::typed<B>(detail::take_raised(x));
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
  return 1.0 / detail::typed<B>(detail::take_raised(x));
}

/// The square root.
template <class B>
Tensor<B> sqrt(Tensor<B> x) {
  return detail::unary(ops::Fn::sqrt, x);
}

/// `1 / sqrt(x)`.
template <class B>
Tensor<B> rsqrt(Tensor<B> x) {
  return detail::raised_unary(ops::Fn::rsqrt, x);
}

/// x to the power of y. An integer tensor takes no negative integer number for y.
template <class X, class Y>
detail::TensorOf<X, Y> pow(X x, Y y) {
  return detail::typed<detail::OperandsBackend<X, Y>>(
      detail::pow(detail::take_raised_operand(x), detail::take_raised_operand(y)));
}

/// `e` to the power of x.
template <class B>
Tensor<B> exp(Tensor<B> x) {
  return detail::raised_unary(ops::Fn::exp, x);
}

/// 2 to the power of x.
template <class B>
Tensor<B> exp2(Tensor<B> x) {
  return detail::unary(ops::Fn::exp2, x);
}

/// `exp(x) - 1`, accurate near 0.
template <class B>
Tensor<B> expm1(Tensor<B> x) {
  return detail::raised_unary(ops::Fn::expm1, x);
}

/// The natural logarithm.
template <class B>
Tensor<B> log(Tensor<B> x) {
  return detail::raised_unary(ops::Fn::log, x);
}

/// The logarithm to base 2.
template <class B>
Tensor<B> log2(Tensor<B> x) {
  return detail::raised_unary(ops::Fn::log2, x);
}

/// The logarithm to base 10.
template <class B>
Tensor<B> log10(Tensor<B> x) {
  return detail::raised_unary(ops::Fn::log10, x);
}

/// `log(1 + x)`, accurate near 0.
template <class B>
Tensor<B> log1p(Tensor<B> x) {
  return detail::raised_unary(ops::Fn::log1p, x);
}

/// `log(exp(x) + exp(y))`, without its overflow.
template <class X, class Y>
detail::TensorOf<X, Y> logaddexp(X x, Y y) {
  return detail::binary(ops::Fn::logaddexp, x, y);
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

/// The tangent.
template <class B>
Tensor<B> tan(Tensor<B> x) {
  return detail::raised_unary(ops::Fn::tan, x);
}

/// The inverse sine.
template <class B>
Tensor<B> asin(Tensor<B> x) {
  return detail::raised_unary(ops::Fn::asin, x);
}

/// The inverse cosine.
template <class B>
Tensor<B> acos(Tensor<B> x) {
  return detail::raised_unary(ops::Fn::acos, x);
}

/// The inverse tangent.
template <class B>
Tensor<B> atan(Tensor<B> x) {
  return detail::unary(ops::Fn::atan, x);
}

/// The angle of the point (x, y), from -pi to pi.
template <class Y, class X>
detail::TensorOf<Y, X> atan2(Y y, X x) {
  return detail::binary(ops::Fn::atan2, y, x);
}

/// The hyperbolic sine.
template <class B>
Tensor<B> sinh(Tensor<B> x) {
  return detail::raised_unary(ops::Fn::sinh, x);
}

/// The hyperbolic cosine.
template <class B>
Tensor<B> cosh(Tensor<B> x) {
  return detail::raised_unary(ops::Fn::cosh, x);
}

/// The hyperbolic tangent.
template <class B>
Tensor<B> tanh(Tensor<B> x) {
  return detail::unary(ops::Fn::tanh, x);
}

/// The inverse hyperbolic sine.
template <class B>
Tensor<B> asinh(Tensor<B> x) {
  return detail::unary(ops::Fn::asinh, x);
}

/// The inverse hyperbolic cosine.
template <class B>
Tensor<B> acosh(Tensor<B> x) {
  return detail::unary(ops::Fn::acosh, x);
}

/// The inverse hyperbolic tangent.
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
