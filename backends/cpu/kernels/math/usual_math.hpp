#pragma once

#include <type_traits>

#include "cpu/kernels/math/math.hpp"

// The functions whose vector form holds only for usual operands. Each has a test for those, that form in the
// namespace `usual`, and a general form that gives the same results wherever both hold.
namespace kiln::detail::cpu::simd {

/// Reducing a larger angle takes more digits of pi than `usual::sine` has.
template <class T>
[[gnu::always_inline]] inline bool is_usual_angle(T x) {
  return fabs(x) <= T{0x1p17};
}

/// The quotient of reals must be exact once truncated, and integers must have 32 bits.
template <class T>
[[gnu::always_inline]] inline bool is_usual_division(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return has_fused_multiply_add &
           (fabs(a) < fabs(b) * least_whole<T>)&(fabs(b) <= std::numeric_limits<T>::max());
  } else {
    constexpr std::uint64_t bound = std::uint64_t{1} << 30;
    return ((static_cast<std::uint64_t>(a) + bound) | (static_cast<std::uint64_t>(b) + bound)) < 2 * bound;
  }
}

inline constexpr int usual_exponent_bits = 4;

template <class T>
[[gnu::always_inline]] inline bool is_usual_exponent(T exponent) {
  return exponent >> usual_exponent_bits == 0;
}

/// A larger exponent would magnify the logarithm's error to more than a fraction of an ulp.
[[gnu::always_inline]] inline bool is_usual_exponent(double exponent) {
  return has_fused_multiply_add & (fabs(exponent) <= 64);
}

namespace usual {

constexpr double sine_coefficient(int n) { return (n % 2 == 0 ? -1 : 1) / factorial(2 * n + 3); }
constexpr double cosine_coefficient(int n) { return (n % 2 == 0 ? 1 : -1) / factorial(2 * n); }

/// `sin(x + Quarters * pi / 2)`.
template <int Quarters, class T>
[[gnu::always_inline]] inline T sine(T x) {
  using Bits = typename Format<T>::Bits;
  // The products of the first two parts of pi / 2 with the number of turns are exact.
  constexpr double quarter[] = {0x1.921fb544p0, 0x1.0b4611a6p-34, 2.0222662487959507324e-21};
  const Rounded<T> n = round_product(x, 2 * std::numbers::inv_pi_v<T>);
  const double turned = n.real;
  const double rest = multiply_add(turned, -quarter[0], static_cast<double>(x));
  const auto r = static_cast<T>(sizeof(T) == 4 ? multiply_add(turned, -(quarter[1] + quarter[2]), rest)
                                               : rest - turned * quarter[1] - turned * quarter[2]);
  const T odd =
      copysign(multiply_add(r * r * series<Format<T>::sine_terms, sine_coefficient>(r * r), r, r), r);
  const T even = series<Format<T>::sine_terms + 2, cosine_coefficient>(r * r);
  const Bits quadrant = static_cast<std::uint32_t>(n.integer + Quarters);
  const auto magnitude = std::bit_cast<Bits>((quadrant & 1U) != 0 ? even : odd);
  return std::bit_cast<T>(magnitude ^ ((quadrant & 2U) << (8 * sizeof(T) - 2)));
}

template <class T>
[[gnu::always_inline]] inline T sin(T x) {
  return x == 0 ? x : sine<0>(x);
}

template <class T>
[[gnu::always_inline]] inline T cos(T x) {
  return sine<1>(x);
}

template <class T>
[[gnu::always_inline]] inline T tan(T x) {
  return sin(x) / cos(x);
}

/// The rounded quotient is at most 1 too large, and each step is exact.
template <class T>
[[gnu::always_inline]] inline T fmod(T a, T b) {
  const T rest = fma(-trunc(fabs(a) / fabs(b)), fabs(b), fabs(a));
  return copysign(rest < 0 ? rest + fabs(b) : rest, a);
}

/// Division in double is exact for 32 bits, and unlike integer division it vectorizes.
template <class T>
[[gnu::always_inline]] inline T signed_div(T a, T b) {
  const double quotient = static_cast<double>(static_cast<std::int32_t>(a)) /
                          static_cast<double>(static_cast<std::int32_t>(b == 0 ? T{1} : b));
  return b == 0 ? T{0} : static_cast<T>(static_cast<std::int32_t>(quotient));
}

template <class T>
[[gnu::always_inline]] inline T integer_pow(T base, T exponent) {
  T power = 1;
  for (int bit = 0; bit < usual_exponent_bits; ++bit) {
    power = (exponent >> bit & 1) != 0 ? static_cast<T>(power * base) : power;
    base = static_cast<T>(base * base);
  }
  return power;
}

/// `(2^n * (1 + f))^y`. The logarithm and its product are each a high part and a low one.
[[gnu::always_inline]] inline double power_of_parts(double n, double f, double y) {
  using Double = Format<double>;
  const double divisor = 2 + f;
  const double s = f / divisor;
  const double s_low = (fma(-s, divisor, f) - s * (f - (divisor - 2))) * (1 - s) / 2;
  const double tail = 2 * s * s * s * series<Double::log_terms + 1, atanh_coefficient>(s * s);
  const double whole = n * Double::ln2_high;
  const double head = whole + 2 * s;
  const double high = head + tail;
  const double low =
      (2 * s - (head - whole)) + (tail - (high - head)) + fma(n, Double::ln2_low, 2 * s_low * fma(s, s, 1.0));
  const double product = y * high;
  const double bounded = at_most(at_least(product, Double::least_power), Double::greatest_power);
  const Rounded<double> turns = round_product(bounded, std::numbers::log2e);
  const double r_high = fma(turns.real, -Double::ln2_high, bounded);
  const double r_low = fma(turns.real, -Double::ln2_low, fma(y, low, fma(y, high, -product)));
  const double r = r_high + r_low;
  const double lead = 1 + r;
  const double rest = fma(r * r, series<Double::exp_terms, exp_coefficient>(r),
                          fma(r_low - (r - r_high), lead, r - (lead - 1)));
  const std::int32_t half = turns.integer >> 1;
  return (lead + rest) * power_of_two<double>(half) * power_of_two<double>(turns.integer - half);
}

[[gnu::always_inline]] inline double pow(double base, double exponent) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const double size = fabs(base);
  const double power =
      logarithm(size, [=](double n, double f, double) { return power_of_parts(n, f, exponent); });
  const double limit = (size == 0) == (exponent > 0) ? 0 : infinity;
  return signed_power(base, exponent, ((size == 0) | (size == infinity)) ? limit : power);
}

}  // namespace usual

inline double pow(double base, double exponent) {
  return is_usual_exponent(exponent) ? usual::pow(base, exponent) : ::pow(base, exponent);
}

template <class T>
T sin(T x) {
  return is_usual_angle(x) ? usual::sin(x) : ::sin(x);
}

template <class T>
T cos(T x) {
  return is_usual_angle(x) ? usual::cos(x) : ::cos(x);
}

template <class T>
T tan(T x) {
  return is_usual_angle(x) ? usual::tan(x) : ::tan(x);
}

template <class T>
[[gnu::always_inline]] inline T signed_div(T a, T b) {
  const auto negated = static_cast<T>(-a);
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return negated;
  }
  return b == 0 ? T{0} : static_cast<T>(a / b);
}

template <class T>
T integer_pow(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  T power = 1;
  for (auto bits = static_cast<std::make_unsigned_t<T>>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1U) != 0) power = static_cast<T>(power * base);
    base = static_cast<T>(base * base);
  }
  return power;
}

}  // namespace kiln::detail::cpu::simd
