#pragma once

#include <cmath>
#include <initializer_list>
#include <limits>
#include <string_view>
#include <utility>

#include "core/fail.hpp"
#include "kiln/ops/elementwise.hpp"
#include "kiln/ops/indexing.hpp"
#include "kiln/ops/reductions.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

// More of the vocabulary of `ops/operators.hpp`, for functions that are compositions of other ones.
namespace kiln::detail {

inline constexpr double infinite = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

#define KILN_DEFINE_OPERATOR(symbol, fn)                        \
  template <class A, class B>                                   \
    requires HasAnyTensor<A, B>                                 \
  AnyTensor operator symbol(A&& a, B&& b) {                     \
    return map(Fn::fn, std::forward<A>(a), std::forward<B>(b)); \
  }
KILN_DEFINE_OPERATOR(<, lt)
KILN_DEFINE_OPERATOR(<=, le)
KILN_DEFINE_OPERATOR(>, gt)
KILN_DEFINE_OPERATOR(>=, ge)
KILN_DEFINE_OPERATOR(&, bitwise_and)
KILN_DEFINE_OPERATOR(|, bitwise_or)
KILN_DEFINE_OPERATOR(%, remainder)
#undef KILN_DEFINE_OPERATOR

inline AnyTensor operator!(AnyTensor x) { return map(Fn::logical_not, std::move(x)); }
inline AnyTensor differs(AnyTensor a, Operand b) { return map(Fn::ne, std::move(a), std::move(b)); }
inline AnyTensor abs(AnyTensor x) { return map(Fn::abs, std::move(x)); }
inline AnyTensor sin(AnyTensor x) { return map(Fn::sin, std::move(x)); }
inline AnyTensor cos(AnyTensor x) { return map(Fn::cos, std::move(x)); }
inline AnyTensor log1p(AnyTensor x) { return map(Fn::log1p, std::move(x)); }
inline AnyTensor floor(AnyTensor x) { return map(Fn::floor, std::move(x)); }
inline AnyTensor isnan(AnyTensor x) { return map(Fn::isnan, std::move(x)); }
inline AnyTensor maximum(Operand a, Operand b) { return map(Fn::maximum, std::move(a), std::move(b)); }
inline AnyTensor minimum(Operand a, Operand b) { return map(Fn::minimum, std::move(a), std::move(b)); }
inline AnyTensor stop_gradient(AnyTensor x) { return run(ops::Detach{}, std::move(x)); }
inline AnyTensor transposed(AnyTensor matrices) { return transpose(std::move(matrices), -2, -1); }

inline AnyTensor amax(AnyTensor x, const Axes& axes = {}, bool keepdim = false) {
  return reduce(ops::Reduce::Kind::max, std::move(x), axes, keepdim);
}
inline AnyTensor amin(AnyTensor x, const Axes& axes = {}, bool keepdim = false) {
  return reduce(ops::Reduce::Kind::min, std::move(x), axes, keepdim);
}
inline AnyTensor mean(AnyTensor x, const Axes& axes = {}, bool keepdim = false) {
  return reduce(ops::Reduce::Kind::mean, std::move(x), axes, keepdim);
}
inline AnyTensor cumsum(AnyTensor x, std::int64_t dim) {
  return scan(ops::Scan::Kind::sum, std::move(x), dim);
}

inline AnyTensor joined(std::initializer_list<AnyTensor> parts, std::int64_t dim) {
  AnyTensors list(parts);
  return cat(list, dim);
}

/// A tensor of `value` with x's device and dtype, and by default its shape.
inline AnyTensor full_like(const AnyTensor& x, Scalar value, const std::optional<Shape>& shape = {}) {
  return full(x.executor(), {shape.value_or(x.shape()), x.dtype()}, value);
}

/// An operand as a tensor of `dtype`.
inline AnyTensor as_tensor(const Operand& operand, Executor& executor, DType dtype) {
  return operand.scalar ? full(executor, {{}, dtype}, *operand.scalar) : cast(operand.tensor, dtype);
}

inline bool is_inexact(DType dtype) { return is_floating(dtype) || is_complex(dtype); }

/// Integers and bools as f32, as functions of real numbers take them.
inline AnyTensor as_inexact(AnyTensor x) {
  return is_inexact(x.dtype()) ? std::move(x) : cast(std::move(x), DType::f32);
}

inline void require_floating(std::string_view op, const AnyTensor& x) {
  if (!is_floating(x.dtype())) fail("{}: expected a floating dtype, got {}", op, x.dtype());
}

inline Shape shared_shape(std::string_view op, const Shape& a, const Shape& b) {
  const std::optional<Shape> shape = try_broadcast(a, b);
  if (!shape) fail("{}: shapes do not broadcast: {} and {}", op, a, b);
  return *shape;
}

/// The distance from 1 to the next number, the least normal number and the largest finite one.
inline double epsilon_of(DType dtype) { return std::ldexp(1.0, 1 - traits_of(dtype).digits); }
inline double tiny_of(DType dtype) { return std::ldexp(1.0, 2 - traits_of(dtype).range); }
inline double largest_of(DType dtype) {
  return std::ldexp(2 - epsilon_of(dtype), traits_of(dtype).range - 1);
}

/// The square root, with a gradient of 0 and not of infinity at 0.
inline AnyTensor guarded_sqrt(const AnyTensor& x) {
  const AnyTensor is_zero = equal(x, 0);
  return where(is_zero, 0.0, sqrt(where(is_zero, 1.0, x)));
}

/// Axis `from` moved to the place `to`. Both may count from the end.
inline AnyTensor moved(AnyTensor x, std::int64_t from, std::int64_t to) {
  if (x.rank() == 0) return x;
  const int source = wrap_axis("movedim", from, x.shape());
  Axes order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != source) order.push_back(axis);
  }
  const int target = wrap_axis("movedim", to, x.shape());
  return permute(std::move(x), insert_axis(order, target, source));
}

/// `index` after a check on the device that it lies within `size`, for an op that would not check it alone.
/// The error names `op`, a string literal, and `axis`.
inline AnyTensor checked_index(std::string_view op, const AnyTensor& index, int axis, std::int64_t size) {
  const AnyTensor table = reshape(iota(index.executor(), size), line_shape(axis + 1, axis, size));
  return reshape(gather_lines({axis, op}, table, as_index(op, index)), index.shape());
}

/// Negative positions counted from the end. One that is out of range stays as it is, for the error to name.
inline AnyTensor from_start(const AnyTensor& index, std::int64_t size) {
  return where((index < 0) & (index >= -size), index + size, index);
}

/// `sqrt(a^2 + b^2)` without overflow, and with a gradient of 0 at the origin.
inline AnyTensor magnitude(const AnyTensor& a, const AnyTensor& b) {
  const AnyTensor is_infinite = isinf(a) | isinf(b);
  const AnyTensor larger = stop_gradient(maximum(abs(a), abs(b)));
  const AnyTensor scale = where(is_infinite | equal(larger, 0), 1.0, larger);
  return where(is_infinite, infinite, guarded_sqrt(square(a / scale) + square(b / scale)) * scale);
}

/// Whether the sign is negative, that of a zero included.
inline AnyTensor has_minus_sign(const AnyTensor& x) {
  return is_floating(x.dtype()) ? (x < 0) | (1.0 / x < 0) : x < 0;
}

}  // namespace kiln::detail
