#pragma once

// NOLINTNEXTLINE(modernize-deprecated-headers): formulas call the float overloads without `std::`.
#include <math.h>

#include <bit>
#include <cstdint>
#include <limits>

// The f32 math functions, without branches so that loops over them vectorize. They hide C's, are within
// three units in the last place of them, and treat zeros, subnormals, infinities and NaN alike.
// Each reduces its argument to a short interval and sums a Taylor series there.
namespace kiln::detail::cpu::simd {

[[gnu::always_inline]] inline float multiply_add(float a, float b, float c) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  return __builtin_fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

/// `lowest + x * (next + x * ...)`.
template <class... Higher>
[[gnu::always_inline]] inline float polynomial(float x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return lowest;
  } else {
    return multiply_add(polynomial(x, higher...), x, lowest);
  }
}

/// These keep a NaN.
[[gnu::always_inline]] inline float at_least(float x, float bound) { return x < bound ? bound : x; }
[[gnu::always_inline]] inline float at_most(float x, float bound) { return x > bound ? bound : x; }

/// For an exponent from -126 to 127.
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

/// The first part has so few bits that its product with an exponent is exact.
inline constexpr float ln2_high = 0x1.62e4p-1F;
inline constexpr auto ln2_low = static_cast<float>(0.693147180559945309417 - 0x1.62e4p-1);

/// e^x as `2^exponent * (1 + excess)`.
struct Exponential {
  std::int32_t exponent;
  float excess;
};

[[gnu::always_inline]] inline Exponential split_exponential(float x) {
  const Rounded n = round_product(x, 1.44269504F);
  const float r = multiply_add(n.real, -ln2_low, multiply_add(n.real, -ln2_high, x));
  const float tail = polynomial(r, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040);
  return {n.integer, multiply_add(r * r, tail, r)};
}

[[gnu::always_inline]] inline float exp(float x) {
  const auto [exponent, excess] = split_exponential(at_most(at_least(x, -105.F), 89.F));
  // Two factors reach the subnormals and infinity, which one cannot.
  const float first = power_of_two(exponent >> 1);
  return multiply_add(excess, first, first) * power_of_two(exponent - (exponent >> 1));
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

[[gnu::always_inline]] inline float log(float x) {
  using Limits = std::numeric_limits<float>;
  const bool subnormal = x < Limits::min();
  const auto bits = std::bit_cast<std::int32_t>(subnormal ? x * 0x1p23F : x);
  // x = 2^exponent * (1 + f), with 1 + f between the square roots of 1/2 and 2.
  const std::int32_t exponent = (bits - std::bit_cast<std::int32_t>(0.70710678F)) >> 23;
  const float f = std::bit_cast<float>(bits - exponent * (1 << 23)) - 1.F;
  // log(1 + f) = 2 atanh(s), whose first term 2s equals f - s f.
  const float s = f / (2.F + f);
  const float tail = s * s * polynomial(s * s, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9);
  const float n = static_cast<float>(exponent) - (subnormal ? 23.F : 0.F);
  const float finite = multiply_add(n, ln2_high, f + multiply_add(s, tail - f, n * ln2_low));
  const float positive = x < Limits::infinity() ? finite : x;
  const float other = x == 0.F ? -Limits::infinity() : Limits::quiet_NaN();
  return x > 0.F ? positive : other;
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
inline double expm1(double x) { return ::expm1(x); }
inline double tanh(double x) { return ::tanh(x); }
inline double log(double x) { return ::log(x); }
inline double sin(double x) { return ::sin(x); }
inline double cos(double x) { return ::cos(x); }

}  // namespace kiln::detail::cpu::simd
