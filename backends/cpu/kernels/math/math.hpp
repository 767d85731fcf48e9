#pragma once

// NOLINTNEXTLINE(modernize-deprecated-headers): formulas call the float overloads without `std::`.
#include <math.h>

#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>

// The math functions, without branches so that loops over them vectorize. They shadow the C library's, agree
// with it within 4 ulp, and match it on zeros, subnormals, infinities and NaN. Each reduces its argument to a
// short interval and sums a Taylor series there, or a fitted polynomial.
namespace kiln::detail::cpu::simd {

template <class T>
struct Format;

template <>
struct Format<float> {
  using Bits = std::uint32_t;
  /// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
  static constexpr float ln2_high = 0x1.62e4p-1F;
  static constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);
  /// Beyond these, e^x is 0 or infinite, and beyond the third e^-x vanishes beside 1.
  static constexpr float least_power = -105, greatest_power = 89, saturating_power = 20;
  static constexpr int exp_terms = 6, log_terms = 4, sine_terms = 4, sinh_terms = 5, atan_terms = 8;
};

template <>
struct Format<double> {
  using Bits = std::uint64_t;
  static constexpr double ln2_high = 0x1.62e42feep-1;
  static constexpr double ln2_low = 1.90821492927058770002e-10;
  static constexpr double least_power = -746, greatest_power = 711, saturating_power = 40;
  static constexpr int exp_terms = 12, log_terms = 10, sine_terms = 8, sinh_terms = 9, atan_terms = 20;
};

template <class T>
inline constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;

/// Reals from this one up have no fraction.
template <class T>
inline constexpr auto least_whole = static_cast<T>(std::uint64_t{1} << fraction_bits<T>);

[[gnu::always_inline]] inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
[[gnu::always_inline]] inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
inline constexpr bool has_fused_multiply_add = true;
#else
inline constexpr bool has_fused_multiply_add = false;
#endif

template <class T>
[[gnu::always_inline]] inline T multiply_add(T a, T b, T c) {
  return has_fused_multiply_add ? fma(a, b, c) : a * b + c;
}

/// `lowest + x * (next + x * ...)`.
template <class T, class... Higher>
[[gnu::always_inline]] inline T polynomial(T x, T lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return lowest;
  } else {
    return multiply_add(polynomial(x, higher...), x, lowest);
  }
}

/// The sum of `Coefficient(n) * x^n` for `n` below `Terms`.
template <int Terms, double (*Coefficient)(int), int First = 0, class T>
[[gnu::always_inline]] inline T series(T x) {
  constexpr auto lowest = static_cast<T>(Coefficient(First));
  if constexpr (First + 1 == Terms) {
    return lowest;
  } else {
    return multiply_add(series<Terms, Coefficient, First + 1>(x), x, lowest);
  }
}

constexpr double factorial(int n) { return n == 0 ? 1 : n * factorial(n - 1); }

// These are the Taylor coefficients after the linear one.
constexpr double exp_coefficient(int n) { return 1 / factorial(n + 2); }
constexpr double atanh_coefficient(int n) { return 1.0 / (2 * n + 3); }

/// Both clamps propagate NaN.
template <class T>
[[gnu::always_inline]] inline T at_least(T x, T bound) {
  return x < bound ? bound : x;
}
template <class T>
[[gnu::always_inline]] inline T at_most(T x, T bound) {
  return x > bound ? bound : x;
}

/// The exponent must be that of a normal number. It has 32 bits, since AVX2 lacks conversions for more.
template <class T = float>
[[gnu::always_inline]] inline T power_of_two(std::int32_t exponent) {
  const auto biased = static_cast<std::uint32_t>(exponent + std::numeric_limits<T>::max_exponent - 1);
  return std::bit_cast<T>(typename Format<T>::Bits{biased} << fraction_bits<T>);
}

template <class T>
struct Rounded {
  T real;
  std::int32_t integer;
};

/// The integer nearest to `x * scale`, if that is below 2^22. The addition pushes the fraction's bits out.
template <class T>
[[gnu::always_inline]] inline Rounded<T> round_product(T x, T scale) {
  using Bits = typename Format<T>::Bits;
  constexpr T shifter = T{1.5} * least_whole<T>;
  const T shifted = multiply_add(x, scale, shifter);
  return {shifted - shifter,
          static_cast<std::int32_t>(std::bit_cast<Bits>(shifted) - std::bit_cast<Bits>(shifter))};
}

/// e^x as `2^exponent * (1 + excess)`.
template <class T>
struct Exponential {
  std::int32_t exponent;
  T excess;
};

/// `2^exponent * e^r`, for an `r` within half of log 2.
template <class T>
[[gnu::always_inline]] inline Exponential<T> reduced_exponential(std::int32_t exponent, T r) {
  return {exponent, multiply_add(r * r, series<Format<T>::exp_terms, exp_coefficient>(r), r)};
}

template <class T>
[[gnu::always_inline]] inline Exponential<T> split_exponential(T x) {
  const Rounded<T> n = round_product(x, std::numbers::log2e_v<T>);
  const T rest = multiply_add(n.real, -Format<T>::ln2_high, x);
  return reduced_exponential(n.integer, multiply_add(n.real, -Format<T>::ln2_low, rest));
}

template <class T>
[[gnu::always_inline]] inline T join(Exponential<T> parts) {
  // Scaling in two steps reaches the subnormals and infinity, which a single power of two cannot.
  const T first = power_of_two<T>(parts.exponent >> 1);
  return multiply_add(parts.excess, first, first) * power_of_two<T>(parts.exponent - (parts.exponent >> 1));
}

template <class T>
[[gnu::always_inline]] inline T exp(T x) {
  return join(split_exponential(at_most(at_least(x, Format<T>::least_power), Format<T>::greatest_power)));
}

template <class T>
[[gnu::always_inline]] inline T exp2(T x) {
  constexpr T scale = std::numbers::log2e_v<T>;
  const T bounded = at_most(at_least(x, Format<T>::least_power * scale), Format<T>::greatest_power * scale);
  const Rounded<T> n = round_product(bounded, T{1});
  return join(reduced_exponential(n.integer, (bounded - n.real) * std::numbers::ln2_v<T>));
}

template <class T>
[[gnu::always_inline]] inline T expm1(T x) {
  const auto [exponent, excess] =
      split_exponential(at_most(at_least(x, -Format<T>::saturating_power), Format<T>::greatest_power));
  const T eighth = power_of_two<T>(exponent - 3);
  const T scaled = 8 * multiply_add(excess, eighth, eighth - T{0.125});
  return copysign(exponent == 0 ? excess : scaled, x);
}

template <class T>
[[gnu::always_inline]] inline T tanh(T x) {
  const auto [exponent, excess] = split_exponential(at_most(2 * fabs(x), Format<T>::saturating_power));
  const T scale = power_of_two<T>(exponent);
  const T grown = multiply_add(excess, scale, scale - 1);
  return copysign(grown / (grown + 2), x);
}

/// `combine(n, f, rest)` for `x = 2^n * (1 + f)` and `log(1 + f) = f + rest`, or what any logarithm gives for
/// an `x` that is not positive and finite.
template <class T, class Combine>
[[gnu::always_inline]] inline T logarithm(T x, Combine combine) {
  using Limits = std::numeric_limits<T>;
  using Bits = typename Format<T>::Bits;
  constexpr int low_bits = Limits::digits > 32 ? 32 : 0;
  const bool subnormal = x < Limits::min();
  const auto bits = std::bit_cast<Bits>(subnormal ? x * least_whole<T> : x);
  // 1 + f lies between the square roots of 1/2 and 2.
  const Bits distance = bits - std::bit_cast<Bits>(std::numbers::sqrt2_v<T> / 2);
  const std::int32_t exponent =
      static_cast<std::int32_t>(distance >> low_bits) >> (fraction_bits<T> - low_bits);
  const T f = std::bit_cast<T>(bits - (distance >> fraction_bits<T> << fraction_bits<T>)) - 1;
  // log(1 + f) = 2 atanh(s), whose first term 2s equals f - s f.
  const T s = f / (2 + f);
  const T tail = 2 * s * s * series<Format<T>::log_terms, atanh_coefficient>(s * s);
  const T n = static_cast<T>(exponent) - (subnormal ? T{fraction_bits<T>} : T{0});
  const T finite = combine(n, f, s * (tail - f));
  const T positive = x < Limits::infinity() ? finite : x;
  const T other = x == 0 ? -Limits::infinity() : Limits::quiet_NaN();
  return x > 0 ? positive : other;
}

template <class T>
[[gnu::always_inline]] inline T nudged_log(T x, T nudge) {
  return logarithm(x, [nudge](T n, T f, T rest) {
    return multiply_add(n, Format<T>::ln2_high, f + multiply_add(n, Format<T>::ln2_low, rest + nudge));
  });
}

template <class T>
[[gnu::always_inline]] inline T log(T x) {
  return nudged_log(x, -T{0});
}

template <class T>
[[gnu::always_inline]] inline T log1p(T x) {
  // The nudge corrects for the rounding error of `1 + x`.
  const T sum = 1 + x;
  return copysign(nudged_log(sum, (x - (sum - 1)) / sum), x);
}

template <class T>
[[gnu::always_inline]] inline T log2(T x) {
  return logarithm(x, [](T n, T f, T rest) { return multiply_add(f + rest, std::numbers::log2e_v<T>, n); });
}

/// With log10(2) in two parts, as ln 2 is in `Format`, a power of ten gives a whole number.
[[gnu::always_inline]] inline float log10(float x) {
  constexpr float high = 0x1.344p-2F;
  constexpr float low = 4.60503898e-6F;
  return logarithm(x, [](float n, float f, float rest) {
    constexpr float log10e = std::numbers::log10e_v<float>;
    return multiply_add(n, high, multiply_add(f, log10e, rest * log10e + n * low));
  });
}

[[gnu::always_inline]] inline double log10(double x) {
  // log10(2) in two parts, as ln 2 is in `Format`.
  constexpr double high = 0x1.34413508p-2;
  constexpr double low = 1.1451100898021838691e-10;
  return logarithm(x, [](double n, double f, double rest) {
    return multiply_add(n, high,
                        multiply_add(f, std::numbers::log10e, rest * std::numbers::log10e + n * low));
  });
}

/// A power from `magnitude`, which is that of the base's absolute value.
template <class T>
[[gnu::always_inline]] inline T signed_power(T base, T exponent, T magnitude) {
  const bool is_whole = trunc(exponent) == exponent;
  const bool is_odd = is_whole & (trunc(exponent / 2) != exponent / 2);
  const T power = (exponent == 0) | (base == 1) | ((base == -1) & is_whole) ? 1 : magnitude;
  const bool is_complex = (base < 0) & (base >= std::numeric_limits<T>::lowest()) & !is_whole;
  return is_complex ? std::numeric_limits<T>::quiet_NaN() : is_odd ? copysign(power, base) : power;
}

/// It is computed in double, so that a result that a float can hold is exact.
[[gnu::always_inline]] inline float pow(float base, float exponent) {
  return signed_power(base, exponent,
                      static_cast<float>(exp2(exponent * log2(static_cast<double>(fabs(base))))));
}

}  // namespace kiln::detail::cpu::simd
