#pragma once

// NOLINTNEXTLINE(modernize-deprecated-headers): formulas call the float overloads without `std::`.
#include <math.h>

#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>

// The f32 math functions, without branches so that loops over them vectorize. They shadow the C library's,
// agree with it within 3 ulp, and match it on zeros, subnormals, infinities and NaN. Each reduces its
// argument to a short interval and sums a Taylor series there, or a fitted polynomial.
namespace kiln::detail::cpu::simd {

[[gnu::always_inline]] inline float multiply_add(float a, float b, float c) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  return __builtin_fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

[[gnu::always_inline]] inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
[[gnu::always_inline]] inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

/// `lowest + x * (next + x * ...)`.
template <class... Higher>
[[gnu::always_inline]] inline float polynomial(float x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return lowest;
  } else {
    return multiply_add(polynomial(x, higher...), x, lowest);
  }
}

/// Both clamps propagate NaN.
[[gnu::always_inline]] inline float at_least(float x, float bound) { return x < bound ? bound : x; }
[[gnu::always_inline]] inline float at_most(float x, float bound) { return x > bound ? bound : x; }

/// The exponent must be from -126 to 127.
[[gnu::always_inline]] inline float power_of_two(std::int32_t exponent) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(exponent + 127) << 23);
}

struct Rounded {
  float real;
  std::int32_t integer;
};

/// The integer nearest to `x * scale`, if that is below 2^22. The addition pushes the fraction's bits out.
[[gnu::always_inline]] inline Rounded round_product(float x, float scale) {
  constexpr float shifter = 0x1.8p23F;
  const float shifted = multiply_add(x, scale, shifter);
  return {shifted - shifter, std::bit_cast<std::int32_t>(shifted) - std::bit_cast<std::int32_t>(shifter)};
}

/// ln 2 in two parts. `ln2_high` has so few bits that its product with an exponent is exact.
inline constexpr float ln2_high = 0x1.62e4p-1F;
inline constexpr auto ln2_low = static_cast<float>(0.693147180559945309417 - 0x1.62e4p-1);

/// e^x as `2^exponent * (1 + excess)`.
struct Exponential {
  std::int32_t exponent;
  float excess;
};

/// `2^exponent * e^r`, for an `r` within half of log 2.
[[gnu::always_inline]] inline Exponential reduced_exponential(std::int32_t exponent, float r) {
  const float tail = polynomial(r, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040);
  return {exponent, multiply_add(r * r, tail, r)};
}

[[gnu::always_inline]] inline Exponential split_exponential(float x) {
  const Rounded n = round_product(x, std::numbers::log2e_v<float>);
  return reduced_exponential(n.integer, multiply_add(n.real, -ln2_low, multiply_add(n.real, -ln2_high, x)));
}

[[gnu::always_inline]] inline float join(Exponential parts) {
  // Scaling in two steps reaches the subnormals and infinity, which a single power of two cannot.
  const float first = power_of_two(parts.exponent >> 1);
  return multiply_add(parts.excess, first, first) * power_of_two(parts.exponent - (parts.exponent >> 1));
}

[[gnu::always_inline]] inline float exp(float x) {
  return join(split_exponential(at_most(at_least(x, -105.F), 89.F)));
}

[[gnu::always_inline]] inline float exp2(float x) {
  const float bounded = at_most(at_least(x, -152.F), 129.F);
  const Rounded n = round_product(bounded, 1.F);
  return join(reduced_exponential(n.integer, (bounded - n.real) * std::numbers::ln2_v<float>));
}

[[gnu::always_inline]] inline float expm1(float x) {
  const auto [exponent, excess] = split_exponential(at_most(at_least(x, -20.F), 89.F));
  const float half = power_of_two(exponent - 1);
  const float scaled = 2.F * multiply_add(excess, half, half - 0.5F);
  return copysignf(exponent == 0 ? excess : scaled, x);
}

[[gnu::always_inline]] inline float tanh(float x) {
  const auto [exponent, excess] = split_exponential(at_most(2.F * fabsf(x), 20.F));
  const float scale = power_of_two(exponent);
  const float grown = multiply_add(excess, scale, scale - 1.F);
  return copysignf(grown / (grown + 2.F), x);
}

/// `combine(n, f, rest)` for `x = 2^n * (1 + f)` and `log(1 + f) = f + rest`, or what any logarithm gives for
/// an `x` that is not positive and finite.
template <class Combine>
[[gnu::always_inline]] inline float logarithm(float x, Combine combine) {
  using Limits = std::numeric_limits<float>;
  const bool subnormal = x < Limits::min();
  const auto bits = std::bit_cast<std::int32_t>(subnormal ? x * 0x1p23F : x);
  // 1 + f lies between the square roots of 1/2 and 2.
  const std::int32_t exponent = (bits - std::bit_cast<std::int32_t>(0.70710678F)) >> 23;
  const float f = std::bit_cast<float>(bits - exponent * (1 << 23)) - 1.F;
  // log(1 + f) = 2 atanh(s), whose first term 2s equals f - s f.
  const float s = f / (2.F + f);
  const float tail = s * s * polynomial(s * s, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9);
  const float finite = combine(static_cast<float>(exponent) - (subnormal ? 23.F : 0.F), f, s * (tail - f));
  const float positive = x < Limits::infinity() ? finite : x;
  const float other = x == 0.F ? -Limits::infinity() : Limits::quiet_NaN();
  return x > 0.F ? positive : other;
}

[[gnu::always_inline]] inline float nudged_log(float x, float nudge) {
  return logarithm(x, [nudge](float n, float f, float rest) {
    return multiply_add(n, ln2_high, f + multiply_add(n, ln2_low, rest + nudge));
  });
}

[[gnu::always_inline]] inline float log(float x) { return nudged_log(x, -0.F); }

[[gnu::always_inline]] inline float log1p(float x) {
  // The nudge corrects for the rounding error of `1 + x`.
  const float sum = 1.F + x;
  return copysignf(nudged_log(sum, (x - (sum - 1.F)) / sum), x);
}

[[gnu::always_inline]] inline float log2(float x) {
  return logarithm(x, [](float n, float f, float rest) {
    return multiply_add(f + rest, std::numbers::log2e_v<float>, n);
  });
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

/// Beyond this, reducing an angle takes more digits of pi than `near_sine` has.
inline constexpr float near_angle_limit = 0x1p17F;

/// `sin(x + Quarters * pi / 2)`.
template <int Quarters>
[[gnu::always_inline]] inline float near_sine(float x) {
  constexpr double quarter_high = 0x1.921fb544p0;
  constexpr double quarter_low = 6.077100506506192e-11;
  const Rounded n = round_product(x, 0.636619772F);
  const double turned = n.real;
  const auto r = static_cast<float>(x - turned * quarter_high - turned * quarter_low);
  const float square = r * r;
  const float sine = r * polynomial(square, 1.F, -1.F / 6, 1.F / 120, -1.F / 5040, 1.F / 362880);
  const float cosine = polynomial(square, 1.F, -1.F / 2, 1.F / 24, -1.F / 720, 1.F / 40320, -1.F / 3628800);
  const auto quadrant = static_cast<std::uint32_t>(n.integer + Quarters);
  const auto magnitude = std::bit_cast<std::uint32_t>((quadrant & 1U) != 0 ? cosine : sine);
  return std::bit_cast<float>(magnitude ^ ((quadrant & 2U) << 30));
}

inline float sin(float x) { return fabsf(x) <= near_angle_limit ? near_sine<0>(x) : sinf(x); }
inline float cos(float x) { return fabsf(x) <= near_angle_limit ? near_sine<1>(x) : cosf(x); }

inline double exp(double x) { return ::exp(x); }
inline double exp2(double x) { return ::exp2(x); }
inline double expm1(double x) { return ::expm1(x); }
inline double tanh(double x) { return ::tanh(x); }
inline double log(double x) { return ::log(x); }
inline double log1p(double x) { return ::log1p(x); }
inline double log2(double x) { return ::log2(x); }
inline double erf(double x) { return ::erf(x); }
inline double sin(double x) { return ::sin(x); }
inline double cos(double x) { return ::cos(x); }

}  // namespace kiln::detail::cpu::simd
