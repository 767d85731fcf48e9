// C's math functions, part one. GLSL's own have no f64 form, are undefined for many arguments, and may be
// wrong in the fourth digit. The parts are included once for each value of BITS that is used.
//
// Nothing here relies on `fma` rounding once, except under FUSED_FMA: software devices and some GPUs round
// twice.

#undef T
#undef Pair
#undef DIGITS
#undef GREATEST_EXPONENT
#undef WIDE
#undef sqrt

#if BITS == 32
#define T float
#define Pair vec2
#define DIGITS 24
#define GREATEST_EXPONENT 127
#define WIDE(terms) T(0)
uint high_word(T x) { return floatBitsToUint(x); }
T with_high_word(T x, uint word) { return uintBitsToFloat(word); }
T upper_half(T x) { return uintBitsToFloat(floatBitsToUint(x) & 0xFFFFF000); }
// Many GPUs read a subnormal f32 as zero, so these work on its bits. `unflushed` gives a normal number of the same
// sign, and `scaled_up` multiplies a positive subnormal by 2^DIGITS.
T unflushed(T x) {
  return (high_word(x) & 0x7FFFFFFF) - 1 < 0x7FFFFF ? uintBitsToFloat(high_word(x) | 0x800000) : x;
}
T scaled_up(T x) { return T(high_word(x)) * uintBitsToFloat(2 << 23); }
#else
#define T double
#define Pair dvec2
#define DIGITS 53
#define GREATEST_EXPONENT 1023
// The terms of a series that only f64 needs.
#define WIDE(terms) terms
uint high_word(T x) { return unpackDouble2x32(x).y; }
T with_high_word(T x, uint word) { return packDouble2x32(uvec2(unpackDouble2x32(x).x, word)); }
T upper_half(T x) { return packDouble2x32(unpackDouble2x32(x) & uvec2(0xF8000000, ~0U)); }
T unflushed(T x) { return x; }
T scaled_up(T x) { return x * 9007199254740992.0LF; }
#endif

// Where the exponent starts in the high word.
#define EXPONENT_SHIFT (DIGITS - 1 - (BITS - 32))
#define INFINITY with_high_word(T(0), (2 * GREATEST_EXPONENT + 1) << EXPONENT_SHIFT)
#define NAN with_high_word(T(0), 0x7FFFFFFF)

// a + b z + c z^2 + d z^3 + rest z^4, and the same with the reciprocals of a to d.
#define TERMS(z, a, b, c, d, rest) fma(fma(fma(fma(rest, z, T(d)), z, T(c)), z, T(b)), z, T(a))
#define SERIES(z, a, b, c, d, rest) TERMS(z, 1.0LF / (a), 1.0LF / (b), 1.0LF / (c), 1.0LF / (d), rest)

#define fabs abs
#define trunc c_trunc

bool signbit(T x) { return int(high_word(x)) < 0; }
T copysign(T x, T y) {
  return with_high_word(x, (high_word(x) & (0x7FFFFFFF + HIDDEN_ZERO)) | (high_word(y) & 0x80000000));
}

// GLSL's `trunc` and `roundEven` may lose the sign of zero, and llvmpipe gets them wrong in f64.
T trunc(T x) { return copysign(floor(abs(x)), x); }
T rint(T x) {
  const T below = floor(abs(x)), rest = abs(x) - below;
  const bool is_odd = floor(below * T(0.5)) != below * T(0.5);
  return copysign(below + T(rest > T(0.5) || (rest == T(0.5) && is_odd)), x);
}

// n must be an exponent that a normal number can have.
#define power_of_two(n) with_high_word(T(0), uint((n) + GREATEST_EXPONENT) << EXPONENT_SHIFT)

// Returns x 2^n for n in twice the normal range, with overflow and underflow as in a product.
T scale(T x, int n) { return x * power_of_two(n >> 1) * power_of_two(n - (n >> 1)); }

// The m in [1, 2) and the n with x = m 2^n, for a positive, finite x.
T significand(T x, out int n) {
  const bool is_subnormal = x < power_of_two(1 - GREATEST_EXPONENT);
  const T normal = is_subnormal ? scaled_up(x) : x;
  const int stored = int(high_word(normal) >> EXPONENT_SHIFT) - GREATEST_EXPONENT;
  n = stored - (is_subnormal ? DIGITS : 0);
  return with_high_word(normal, high_word(normal) - (uint(stored) << EXPONENT_SHIFT));
}

// A rounded result and what the rounding lost (Knuth; Dekker).
Pair two_sum(T a, T b) {
  const T sum = a + b, from_b = sum - a;
  return Pair(sum, (a - (sum - from_b)) + (b - from_b));
}
Pair two_product(T a, T b) {
  const T a1 = upper_half(a), a2 = a - a1, b1 = upper_half(b), b2 = b - b1;
  return Pair(a * b, fma(a2, b2, fma(a2, b1, fma(a1, b2, fma(a1, b1, -(a * b))))));
}

// c - a b, where the two are nearly equal. It is 0 where a part of the product could be flushed to zero.
T residual(T a, T b, T c) {
#if FUSED_FMA
  return fma(-a, b, c);
#else
  const Pair product = two_product(a, b);
  const bool is_tiny = min(min(abs(a), abs(b)), abs(c)) < power_of_two(2 * DIGITS - GREATEST_EXPONENT);
  return is_tiny || isinf(product.x) ? T(0) : (c - product.x) - product.y;
#endif
}

// A GPU multiplies by an approximate reciprocal, so that 6 / 3 need not be 2. One step of Newton's method
// mends that, and the scaling keeps the reciprocal a normal number.
T divide(T a, T b) {
#if EXACT_DIVISION
  return a / b;
#else
  const T factor = abs(b) > power_of_two(GREATEST_EXPONENT - 2) ? T(0.125) : T(1);
  const T top = a * factor, bottom = b * factor, reciprocal = T(1) / bottom;
  const T rough = top * reciprocal;
  const T better = fma(residual(rough, bottom, top), reciprocal, rough);
  return abs(better) > T(0) ? better : rough;
#endif
}

T c_sqrt(T x) {
  const bool is_subnormal = BITS == 32 && x < power_of_two(1 - GREATEST_EXPONENT);
  const T normal = is_subnormal ? scaled_up(x) : x;
  T root = sqrt(normal);
#if !EXACT_DIVISION
  root = fma(residual(root, root, normal), T(0.5) / root, root);
#endif
  if (is_subnormal) root *= power_of_two(-DIGITS / 2);
  x = unflushed(x);
  return x > T(0) && !isinf(x) ? root : x < T(0) ? NAN : x;
}
#define sqrt c_sqrt

// Long division, in which every subtraction is exact.
T fmod(T a, T b) {
  if (isinf(a) || isnan(a) || isnan(b) || b == T(0)) return NAN;
  T rest = abs(a);
  int n;
  const T divisor = significand(abs(b), n);
  while (rest >= abs(b)) {
    const bool fits = significand(rest, n) >= divisor;
    rest -= scale(divisor, fits ? n : n - 1);
  }
  return copysign(rest, a);
}
