#pragma once

#include <array>
#include <cstdint>
#include <numbers>
#include <optional>
#include <utility>

#include "kiln/array/forward.hpp"
#include "kiln/tensor/creation.hpp"
#include "kiln/tensor/elementwise.hpp"

// Element-wise functions of how numbers are signed, spaced and compared.
namespace kiln {

struct CloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};

namespace detail {

AnyTensor hypot(const Operand& x, const Operand& y);
AnyTensor copysign(const Operand& x, const Operand& y);
AnyTensor signbit(const AnyTensor& x);
AnyTensor nextafter(const Operand& x, const Operand& y);
AnyTensor ldexp(const AnyTensor& x, const Operand& exponent);
std::array<AnyTensor, 2> frexp(const AnyTensor& x);
AnyTensor heaviside(const AnyTensor& x, const Operand& values);
AnyTensor frac(const AnyTensor& x);
AnyTensor nan_to_num(const AnyTensor& x, double nan, std::optional<double> posinf,
                     std::optional<double> neginf);
AnyTensor gcd(const Operand& x, const Operand& y);
AnyTensor lcm(const Operand& x, const Operand& y);
AnyTensor isclose(const AnyTensor& x, const AnyTensor& y, const CloseOptions& options);
AnyTensor number_among(const Operand& x, const Operand& y, bool largest);
DType promoted_type(Operand x, Operand y);

}  // namespace detail

/// `sqrt(x^2 + y^2)`, without its overflow.
template <class X, class Y>
detail::TensorOf<X, Y> hypot(const X& x, const Y& y) {
  return detail::forward<detail::OperandsBackend<X, Y>>(detail::hypot, x, y);
}

/// The magnitude of x with the sign of y. A NaN counts as positive.
template <class X, class Y>
detail::TensorOf<X, Y> copysign(const X& x, const Y& y) {
  return detail::forward<detail::OperandsBackend<X, Y>>(detail::copysign, x, y);
}

/// Whether the sign is negative, as that of -0 is.
template <class B>
Tensor<B> signbit(const Tensor<B>& x) {
  return detail::forward<B>(detail::signbit, x);
}

/// The larger or the smaller operand, or the one that is not NaN.
template <class X, class Y>
detail::TensorOf<X, Y> fmax(const X& x, const Y& y) {
  return detail::forward<detail::OperandsBackend<X, Y>>(detail::number_among, x, y, true);
}
template <class X, class Y>
detail::TensorOf<X, Y> fmin(const X& x, const Y& y) {
  return detail::forward<detail::OperandsBackend<X, Y>>(detail::number_among, x, y, false);
}

/// The next number after x in the direction of y. It has no gradient.
template <class X, class Y>
detail::TensorOf<X, Y> nextafter(const X& x, const Y& y) {
  return detail::forward<detail::OperandsBackend<X, Y>>(detail::nextafter, x, y);
}

/// `x * 2^exponent`, and a pair of a mantissa from 0.5 to below 1 and an i32 exponent that gives x in this
/// way.
template <class B, detail::OperandOn<B> Y>
Tensor<B> ldexp(const Tensor<B>& x, const Y& exponent) {
  return detail::forward<B>(detail::ldexp, x, exponent);
}
template <class B>
std::pair<Tensor<B>, Tensor<B>> frexp(const Tensor<B>& x) {
  return detail::forward_as<std::pair<Tensor<B>, Tensor<B>>, B>(detail::frexp, x);
}

/// 0 below zero, `values` at zero and 1 above.
template <class B, detail::OperandOn<B> Y>
Tensor<B> heaviside(const Tensor<B>& x, const Y& values) {
  return detail::forward<B>(detail::heaviside, x, values);
}

/// `x - trunc(x)`.
template <class B>
Tensor<B> frac(const Tensor<B>& x) {
  return detail::forward<B>(detail::frac, x);
}

/// x with numbers in place of NaN and the infinities, which become the extreme finite ones by default.
template <class B>
Tensor<B> nan_to_num(const Tensor<B>& x, double nan = 0, std::optional<double> posinf = {},
                     std::optional<double> neginf = {}) {
  return detail::forward<B>(detail::nan_to_num, x, nan, posinf, neginf);
}

/// The greatest common divisor and the least common multiple of integers.
template <class X, class Y>
detail::TensorOf<X, Y> gcd(const X& x, const Y& y) {
  return detail::forward<detail::OperandsBackend<X, Y>>(detail::gcd, x, y);
}
template <class X, class Y>
detail::TensorOf<X, Y> lcm(const X& x, const Y& y) {
  return detail::forward<detail::OperandsBackend<X, Y>>(detail::lcm, x, y);
}

/// Whether `|x - y| <= atol + rtol * |y|`.
template <class B>
Tensor<B> isclose(const Tensor<B>& x, const Tensor<B>& y, const CloseOptions& options = {}) {
  return detail::forward<B>(detail::isclose, x, y, options);
}

/// Whether all elements are close, or equal and of one shape. Both wait for the device.
template <class B>
bool allclose(const Tensor<B>& x, const Tensor<B>& y, const CloseOptions& options = {}) {
  return all(isclose(x, y, options)).template item<bool>();
}
template <class B>
bool equal(const Tensor<B>& x, const Tensor<B>& y) {
  return x.shape() == y.shape() && all(x == y).template item<bool>();
}

template <class B>
Tensor<B> isposinf(const Tensor<B>& x) {
  return isinf(x) & (x > 0);
}
template <class B>
Tensor<B> isneginf(const Tensor<B>& x) {
  return isinf(x) & (x < 0);
}

/// Between radians and degrees.
template <class B>
Tensor<B> rad2deg(const Tensor<B>& x) {
  return x * (180 / std::numbers::pi);
}
template <class B>
Tensor<B> deg2rad(const Tensor<B>& x) {
  return x * (std::numbers::pi / 180);
}

/// `clamp` with one bound.
template <class B, detail::OperandOn<B> Y>
Tensor<B> clamp_min(const Tensor<B>& x, const Y& min) {
  return clamp(x, min, {});
}
template <class B, detail::OperandOn<B> Y>
Tensor<B> clamp_max(const Tensor<B>& x, const Y& max) {
  return clamp(x, {}, max);
}

/// `x + value * a * b`, and `x + value * a / b`.
template <class B>
Tensor<B> addcmul(const Tensor<B>& x, const Tensor<B>& a, const Tensor<B>& b, Scalar value = 1) {
  return add(x, a * b, value);
}
template <class B>
Tensor<B> addcdiv(const Tensor<B>& x, const Tensor<B>& a, const Tensor<B>& b, Scalar value = 1) {
  return add(x, a / b, value);
}

/// x itself.
template <class B>
Tensor<B> positive(const Tensor<B>& x) {
  return detail::retyped<B>(detail::erase(x));
}

/// `base` to the powers that `linspace` gives.
template <class B = Default>
Tensor<B> logspace(double start, double end, std::int64_t steps, double base = 10,
                   const TensorOptions<B>& options = {}) {
  const DType dtype = options.dtype.value_or(DType::f32);
  return pow(base, linspace<B>(start, end, steps, {dtype == DType::f64 ? dtype : DType::f32, options.device}))
      .to(dtype);
}

/// Tensors of zeros. A tensor is a value, so none is left uninitialized.
template <class B = Default>
Tensor<B> empty(const Shape& shape, const TensorOptions<B>& options = {}) {
  return zeros<B>(shape, options);
}
template <class B>
Tensor<B> empty_like(const Tensor<B>& x, const TensorOptions<B>& options = {}) {
  return zeros_like(x, options);
}

/// The limits of a floating dtype, or of a complex one's parts.
struct FloatInfo {
  int bits;
  double eps;
  double min;
  double max;
  double smallest_normal;
};
FloatInfo finfo(DType dtype);

struct IntegerInfo {
  int bits;
  std::int64_t min;
  std::int64_t max;
};
IntegerInfo iinfo(DType dtype);

/// Whether the conversion goes to no lower kind among bool, integer, real and complex.
bool can_cast(DType from, DType to);

/// The dtype of `x + y`.
template <class X, class Y, class = detail::TensorOf<X, Y>>
DType result_type(const X& x, const Y& y) {
  return detail::promoted_type(detail::untyped(x), detail::untyped(y));
}

}  // namespace kiln
