#pragma once

#include "cpu/kernels/math.hpp"

// The hyperbolic and the inverse trigonometric functions, in the manner of math.hpp.
namespace kiln::detail::cpu::simd {

constexpr double sinh_coefficient(int n) { return 1 / factorial(2 * n + 3); }

/// `e^|x| / 2`, which is finite for a little longer than `e^|x|`.
template <class T>
[[gnu::always_inline]] inline T half_exponential(T x) {
  const auto [exponent, excess] = split_exponential(at_most(fabs(x), Format<T>::greatest_power + 1));
  return join(Exponential<T>{exponent - 1, excess});
}

template <class T>
[[gnu::always_inline]] inline T cosh(T x) {
  const T half = half_exponential(x);
  return half + T{0.25} / half;
}

template <class T>
[[gnu::always_inline]] inline T sinh(T x) {
  const T half = half_exponential(x);
  const T inner = multiply_add(x * x * series<Format<T>::sinh_terms, sinh_coefficient>(x * x), x, x);
  return copysign(fabs(x) < 1 ? inner : half - T{0.25} / half, x);
}

/// `log1p(excess)`, where `excess` tends to `2 * x` but overflows early.
template <class T>
[[gnu::always_inline]] inline T hyperbolic_angle(T x, T excess) {
  const bool is_large = x > least_whole<T>;
  return log1p(is_large ? x : excess) + (is_large ? std::numbers::ln2_v<T> : T{0});
}

template <class T>
[[gnu::always_inline]] inline T asinh(T x) {
  const T size = fabs(x);
  return copysign(hyperbolic_angle(size, size + x * x / (1 + sqrt(1 + x * x))), x);
}

template <class T>
[[gnu::always_inline]] inline T acosh(T x) {
  const T angle = hyperbolic_angle(x, (x - 1) + sqrt((x - 1) * (x + 1)));
  return x < 1 ? std::numeric_limits<T>::quiet_NaN() : angle;
}

template <class T>
[[gnu::always_inline]] inline T atanh(T x) {
  const T size = fabs(x);
  return copysign(log1p(2 * size / (1 - size)) / 2, x);
}

template <class T>
[[gnu::always_inline]] inline T atan2(T y, T x) {
  constexpr T pi = std::numbers::pi_v<T>;
  const T rise = fabs(y);
  const T run = fabs(x);
  const bool is_steep = rise > run;
  const T quotient = (is_steep ? run : rise) / (is_steep ? rise : run);
  // Two zeros or two infinities have an angle, though no quotient.
  const T slope = rise == run ? (rise == 0 ? T{0} : T{1}) : quotient;
  // A turn by pi / 4 brings the slope within tan(pi / 8).
  const bool is_turned = slope > std::numbers::sqrt2_v<T> - 1;
  const T t = is_turned ? (slope - 1) / (slope + 1) : slope;
  const T small = multiply_add(-t * t * series<Format<T>::atan_terms, atanh_coefficient>(-t * t), t, t);
  const T in_octant = is_turned ? pi / 4 + small : small;
  const T in_quadrant = is_steep ? pi / 2 - in_octant : in_octant;
  return copysign(copysign(T{1}, x) < 0 ? pi - in_quadrant : in_quadrant, y);
}

template <class T>
[[gnu::always_inline]] inline T atan(T x) {
  return atan2(x, T{1});
}

template <class T>
[[gnu::always_inline]] inline T asin(T x) {
  return atan2(x, sqrt((1 - x) * (1 + x)));
}

template <class T>
[[gnu::always_inline]] inline T acos(T x) {
  return atan2(sqrt((1 - x) * (1 + x)), x);
}

}  // namespace kiln::detail::cpu::simd
