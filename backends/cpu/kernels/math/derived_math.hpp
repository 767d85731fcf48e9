#pragma once

#include "cpu/kernels/math/math.hpp"

// The hyperbolic, the inverse trigonometric and the error functions, in the manner of math.hpp.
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

// These are Chebyshev fits of `(1 + 2 x) e^(x^2) erfc(x)` in `t = (x - 4) / (x + 4)`, up to where erfc is 0.

[[gnu::always_inline]] inline float scaled_erfc(float t) {
  return polynomial(t, 1.23299508F, -0.139620587F, 0.0153831716F, 0.0680774755F, -0.101106663F, 0.0938988901F,
                    -0.0658287193F, 0.0368321089F, -0.0176038995F, 0.00465118672F);
}

[[gnu::always_inline]] inline double scaled_erfc(double t) {
  return polynomial(t, 1.2329951186255526, -0.13962111684056262, 0.015379652102606335, 0.068097054254708263,
                    -0.10103906603558884, 0.093732834997800112, -0.066330365827194051, 0.037167515544958911,
                    -0.016197733896081707, 0.0050319699333652433, -0.00075777431195368807,
                    -0.00019925661348791845, 0.00015062572040252812, -2.4398824898573882e-5,
                    -1.1232269801279568e-5, 5.7071450402890542e-6, 3.103102566197293e-7,
                    -8.1898319568679848e-7, 5.8454934619448408e-8, 1.0181275012136231e-7,
                    -9.2978141020789077e-9, -8.8511592234498897e-9);
}

template <class T>
[[gnu::always_inline]] inline T erfc_of_size(T x) {
  using Bits = typename Format<T>::Bits;
  const T size = at_most(fabs(x), sizeof(T) == 4 ? T{10.5} : T{27.5});
  // The exponential would magnify the square's rounding error, so the square is that of the upper digits plus
  // a small rest.
  constexpr int low_bits = fraction_bits<T> / 2 + 1;
  const T upper = std::bit_cast<T>(std::bit_cast<Bits>(size) >> low_bits << low_bits);
  const Rounded<T> n = round_product(size * size, -std::numbers::log2e_v<T>);
  const T rest = multiply_add(n.real, -Format<T>::ln2_low, (upper - size) * (upper + size));
  const Exponential<T> power =
      reduced_exponential(n.integer, multiply_add(n.real, -Format<T>::ln2_high, -upper * upper) + rest);
  return scaled_erfc((size - 4) / (size + 4)) / (1 + 2 * size) * join(power);
}

constexpr double erf_coefficient(int n) {
  return (n % 2 == 0 ? 2 : -2) * std::numbers::inv_sqrtpi / (factorial(n) * (2 * n + 1));
}

template <class T>
[[gnu::always_inline]] inline T erfc(T x) {
  const T inner = multiply_add(-x, series < sizeof(T) == 4 ? 7 : 12, erf_coefficient > (x * x), T{1});
  const T tail = erfc_of_size(x);
  return fabs(x) < T{0.5} ? inner : x < 0 ? 2 - tail : tail;
}

/// The coefficients are minimax fits: of `erf(x) / x` below 1, and of `log(erfc(x))` from 1 to 4.
[[gnu::always_inline]] inline float erf(float x) {
  const float inner = x * polynomial(x * x, 1.12837911F, -0.37612626F, 0.112836003F, -0.0268544462F,
                                     0.00518953707F, -0.000802085735F, 7.88916877e-05F);
  const float log_rest = polynomial(at_most(fabsf(x), 4.F) - 1.F, -1.84960556F, -2.6389668F, -0.84311831F,
                                    -0.0415006876F, 0.00989089254F, -0.0018261635F, 0.00018557407F);
  const auto [exponent, excess] = split_exponential(log_rest);
  const float scale = power_of_two(exponent);
  return fabsf(x) < 1.F ? inner : copysignf(1.F - multiply_add(excess, scale, scale), x);
}

/// Unlike `erf`, it needs no second polynomial around zero. The fit is of the logarithm of both tails' share.
[[gnu::always_inline]] inline float gelu(float x) {
  constexpr float largest = 5.6F;
  const float size = at_most(fabsf(x), largest);
  const auto [exponent, excess] = split_exponential(
      size * polynomial(size, -0.797886848F, -0.318280756F, -0.0364567563F, 0.00501504075F, -0.00019929689F,
                        -8.10482888e-05F, 1.63618497e-05F, -1.00081911e-06F));
  const float scale = power_of_two(exponent - 1);
  const float tail = size < largest ? multiply_add(excess, scale, scale) : 0.F;
  return x * (x < 0 ? tail : 1.F - tail);
}

[[gnu::always_inline]] inline double erf(double x) {
  const double inner = x * series<18, erf_coefficient>(x * x);
  return fabs(x) < 1 ? inner : copysign(1 - erfc_of_size(at_most(fabs(x), 6.0)), x);
}

}  // namespace kiln::detail::cpu::simd
