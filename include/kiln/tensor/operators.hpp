#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include "kiln/ops/elementwise.hpp"
#include "kiln/tensor/tensor.hpp"

// Operands broadcast and promote as in PyTorch, and either operand of a binary op may be a number. Functions
// of real numbers, division included, turn integer tensors into f32.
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
using OperandsBackend = typename SharedBackend<X, Y>::Type;
template <class X, class Y>
using TensorOf = Tensor<OperandsBackend<X, Y>>;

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

/// A tensor, a number or nothing.
template <class B>
struct Bound {
  Bound() = default;
  Bound(std::nullopt_t /*none*/) {}
  template <OperandOn<B> X>
  Bound(X x) : operand(take_operand(x)) {}

  std::optional<Operand> operand;
};

template <class B>
Tensor<B> unary(Fn fn, Tensor<B>& x) {
  return typed<B>(map(fn, take_operand(x)));
}

template <class B>
Tensor<B> cast_up_unary(Fn fn, Tensor<B>& x) {
  return typed<B>(map(fn, take_cast_up(x)));
}

template <class X>
Operand take_cast_up_operand(X& x) {
  Operand operand = take_operand(x);
  operand.tensor = cast_up(std::move(operand.tensor));
  return operand;
}

template <class X, class Y>
TensorOf<X, Y> binary(Fn fn, X& x, Y& y) {
  return typed<OperandsBackend<X, Y>>(map(fn, take_operand(x), take_operand(y)));
}

template <class B, class Y>
Tensor<B>& assign(Fn fn, Tensor<B>& x, Y& y) {
  map_assign(fn, TensorAccess::any(x), take_operand(y));
  return x;
}

}  // namespace detail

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
template <class X, class Y>
detail::TensorOf<X, Y> operator^(X x, Y y) {
  return detail::binary(ops::Fn::bitwise_xor, x, y);
}
template <class B>
Tensor<B> operator!(Tensor<B> x) {
  return detail::typed<B>(detail::map(ops::Fn::logical_not, detail::erase(std::move(x))));
}
template <class B>
Tensor<B> operator~(Tensor<B> x) {
  return detail::typed<B>(detail::bitwise_not(detail::erase(std::move(x))));
}

/// Shifts of integers. A count that is negative or too large shifts all bits out.
template <class X, class Y>
detail::TensorOf<X, Y> operator<<(X x, Y y) {
  return detail::binary(ops::Fn::shift_left, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> operator>>(X x, Y y) {
  return detail::binary(ops::Fn::shift_right, x, y);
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

/// `x` with `value`, converted to x's dtype, where the bool `mask` holds. A tensor `value` has no axes.
template <class B, detail::OperandOn<B> Value>
Tensor<B> masked_fill(Tensor<B> x, Tensor<B> mask, Value value) {
  return detail::typed<B>(detail::masked_fill(detail::erase(std::move(x)), detail::erase(std::move(mask)),
                                              detail::take_operand(value)));
}

/// `minimum(maximum(x, min), max)`. Either bound may be `{}`. On a bound, x gets the whole gradient.
template <class B>
Tensor<B> clamp(Tensor<B> x, detail::Bound<std::type_identity_t<B>> min,
                detail::Bound<std::type_identity_t<B>> max = {}) {
  return detail::typed<B>(
      detail::clamp(detail::erase(std::move(x)), std::move(min.operand), std::move(max.operand)));
}

template <class B>
Tensor<B> isinf(Tensor<B> x) {
  return detail::typed<B>(detail::isinf(detail::erase(std::move(x))));
}

/// Whether each element is neither infinite nor NaN.
template <class B>
Tensor<B> isfinite(Tensor<B> x) {
  return detail::typed<B>(detail::isfinite(detail::erase(std::move(x))));
}

template <class B>
Tensor<B> isnan(Tensor<B> x) {
  return detail::unary(ops::Fn::isnan, x);
}

/// Whether each element is zero.
template <class B>
Tensor<B> logical_not(Tensor<B> x) {
  return detail::unary(ops::Fn::logical_not, x);
}

/// Whether both, either, or just one of two elements is not zero.
template <class X, class Y>
detail::TensorOf<X, Y> logical_and(X x, Y y) {
  return detail::typed<detail::OperandsBackend<X, Y>>(
      detail::logical(ops::Fn::bitwise_and, detail::take_operand(x), detail::take_operand(y)));
}
template <class X, class Y>
detail::TensorOf<X, Y> logical_or(X x, Y y) {
  return detail::typed<detail::OperandsBackend<X, Y>>(
      detail::logical(ops::Fn::bitwise_or, detail::take_operand(x), detail::take_operand(y)));
}
template <class X, class Y>
detail::TensorOf<X, Y> logical_xor(X x, Y y) {
  return detail::typed<detail::OperandsBackend<X, Y>>(
      detail::logical(ops::Fn::bitwise_xor, detail::take_operand(x), detail::take_operand(y)));
}

}  // namespace kiln
