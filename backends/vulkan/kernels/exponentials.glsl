// C's math functions, part two: exponentials, logarithms and what is made of them.

#if BITS == 32
#undef exp2
T rough_exp2(T x) { return exp2(x); }
#endif

#define exp c_exp
#define exp2 c_exp2
#define log c_log
#define log2 c_log2
#define pow c_pow
#define sinh c_sinh
#define cosh c_cosh
#define tanh c_tanh
#define asinh c_asinh
#define acosh c_acosh
#define atanh c_atanh

#define LN2 T(0.6931471805599453LF)
#define LOG2E T(1.4426950408889634LF)
// The high part has so few digits that its product with an exponent is exact.
#define LN2_HIGH T(BITS == 32 ? 0.693145751953125LF : 0.6931471805592082LF)
#define LN2_LOW T(BITS == 32 ? 1.4286068203094173e-06LF : 7.371002565167799e-13LF)
// Past this power of two, every result has overflowed or vanished.
#define EXPONENT_LIMIT T(GREATEST_EXPONENT + DIGITS + 4)

// e^r - 1 for |r| up to ln(2) / 2.
T small_expm1(T r) {
  const T tail = SERIES(r, 720, 5040, 40320, 362880,
                        WIDE(SERIES(r, 3628800, 39916800, 479001600, 6227020800.0LF, T(0))));
  return fma(r * r, SERIES(r, 2, 6, 24, 120, tail), r);
}

// Returns the p and the n with e^(x + low) = (1 + p) 2^n, for a `low` near zero. For NaN they are arbitrary.
T split_exp(T x, T low, out int n) {
  const T held = clamp(x, -EXPONENT_LIMIT * LN2, EXPONENT_LIMIT * LN2);
  const T steps = roundEven(held * LOG2E);
  n = int(steps);
  return small_expm1(fma(-steps, LN2_LOW, fma(-steps, LN2_HIGH, held)) + low);
}

// e^(x.x + x.y) 2^shift.
T scaled_exp(Pair x, int shift) {
  int n;
  const T p = split_exp(x.x, x.y, n);
  return isnan(x.x) ? x.x : scale(T(1) + p, n + shift);
}

T exp(T x) { return scaled_exp(Pair(x, -0.0), 0); }

T exp2(T x) {
  const T held = clamp(x, -EXPONENT_LIMIT, EXPONENT_LIMIT), n = roundEven(held);
  return isnan(x) ? x : scale(T(1) + small_expm1((held - n) * LN2), int(n));
}

T expm1(T x) {
  int n;
  const T p = split_exp(x, T(-0.0), n);
  const T power = power_of_two(clamp(n, -60, 60));
  return !(abs(x) > T(0)) ? x : n > 60 ? scale(T(1) + p, n) : fma(power, p, power - T(1));
}

// 1/3 + z/5 + z^2/7 + ..., for |z| up to 0.03.
T atanh_tail(T z) {
  return SERIES(z, 3, 5, 7, 9, WIDE(SERIES(z, 11, 13, 15, 17, SERIES(z, 19, 21, 23, 25, T(0)))));
}

// The f and the n with x = (1 + f) 2^n and 1 + f within a factor of sqrt(2) of 1.
T split_log(T x, out T n) {
  int exponent;
  const T m = significand(x, exponent);
  const bool is_high = m > T(1.4142135623730951LF);
  n = T(exponent + int(is_high));
  return (is_high ? m * T(0.5) : m) - T(1);
}

// ln(1 + f) = 2 atanh(s), arranged so that the error of s hardly counts.
T small_log1p(T f) {
  const T s = f / (T(2) + f), z = s * s;
  return fma(-s, fma(T(-2) * z, atanh_tail(z), f), f);
}

T unless_log_is_special(T x, T result) {
  x = unflushed(x);
  return x > T(0) ? (isinf(x) ? x : result) : x == T(0) ? -INFINITY : NAN;
}

T log(T x) {
  T n;
  const T f = split_log(x, n);
  return unless_log_is_special(x, fma(n, LN2_HIGH, fma(n, LN2_LOW, small_log1p(f))));
}

T log2(T x) {
  T n;
  const T f = split_log(x, n);
  return unless_log_is_special(x, fma(small_log1p(f), LOG2E, n));
}

T log1p(T x) {
  const T u = T(1) + x;
  if (u == T(1)) return x;
  return log(u) + (u > T(0) && x < power_of_two(DIGITS) ? (x - (u - T(1))) / u : T(0));
}

// ln(x) to six more bits than T has, for a positive, finite x.
Pair long_log(T x) {
  T n;
  const T f = split_log(x, n), s = f / (T(2) + f), z = s * s;
  const Pair sf = two_product(s, f);
  const T s_low = ((f - T(2) * s) - sf.x - sf.y) / (T(2) + f);
  const Pair head = two_sum(n * LN2_HIGH, T(2) * s);
  return two_sum(head.x, head.y + fma(n, LN2_LOW, T(2) * fma(s * z, atanh_tail(z), fma(s_low, z, s_low))));
}

// With the extra bits, a power of ten gives a whole number.
T log10(T x) {
  const T high = T(0.434326171875), low = T(-3.168997174817235e-05LF);
  const Pair ln = long_log(x), product = two_product(ln.x, high);
  return unless_log_is_special(x, product.x + (product.y + fma(ln.x, low, ln.y * (high + low))));
}

T pow(T a, T b) {
  if (b == T(0) || a == T(1)) return T(1);
  if (isnan(a) || isnan(b)) return NAN;
  const bool is_whole = floor(b) == b, is_odd = is_whole && floor(b * T(0.5)) != b * T(0.5);
  if (a < T(0) && !isinf(a) && !is_whole) return NAN;

  const T base = abs(a);
  T power = T(1);
  if (base == T(0) || isinf(base) || isinf(b)) {
    if (base != T(1)) power = (base > T(1)) == (b > T(0)) ? INFINITY : T(0);
  } else {
    const Pair ln = long_log(base), product = two_product(ln.x, b);
    power = scaled_exp(Pair(product.x, abs(product.x) < EXPONENT_LIMIT ? fma(ln.y, b, product.y) : T(0)), 0);
    // Whole powers of whole numbers are expected to be exact.
    if (is_whole && b > T(0) && floor(base) == base) power = roundEven(power);
  }
  return is_odd ? copysign(power, a) : power;
}

T sinh(T x) {
  const T e = expm1(abs(x));
  return copysign(abs(x) < T(20) ? T(0.5) * (e + e / (e + T(1))) : scaled_exp(Pair(abs(x), 0), -1), x);
}

T cosh(T x) {
  const T half_exp = scaled_exp(Pair(abs(x), 0), -1);
  return abs(x) < T(20) ? half_exp + divide(T(0.25), half_exp) : half_exp;
}

T tanh(T x) {
#if BITS == 32
  // Activations call this on every element, and the general formula left GELU at 75% of the memory's speed. The
  // polynomial interpolates at Chebyshev nodes, and the other formula damps the errors of the hardware's own.
  const T z = x * x;
  const T small = fma(z, fma(z, fma(z, T(0.017295752), T(-0.0531467447)), T(0.13328464)), T(-0.333332875));
  const T large = T(1) - T(2) / (rough_exp2(min(abs(x), T(20)) * (2 * LOG2E)) + T(1));
  return copysign(abs(x) >= T(0.55) ? large : fma(x * z, small, x), x);
#else
  int n;
  const T p = split_exp(T(2) * min(abs(x), T(20)), T(-0.0), n);
  const T e = fma(power_of_two(n), p, power_of_two(n) - T(1));
  return isnan(x) ? x : copysign(divide(e, e + T(2)), x);
#endif
}

// Above this, 1 is lost beside x^2.
#define LARGE power_of_two(DIGITS / 2 + 2)

T asinh(T x) {
  const T a = abs(x);
  return copysign(a > LARGE ? log(a) + LN2 : log1p(a + a * a / (T(1) + sqrt(fma(a, a, T(1))))), x);
}

T acosh(T x) {
  const T t = x - T(1);
  return x < T(1) ? NAN : x > LARGE ? log(x) + LN2 : log1p(t + sqrt(t * (t + T(2))));
}

T atanh(T x) { return copysign(T(0.5) * log1p(divide(T(2) * abs(x), T(1) - abs(x))), x); }

// This Taylor series holds for |x| below 1/2.
T small_erf(T x) {
  const T z = x * x;
  const T tail =
      SERIES(z, 216, -1320, 9360, -75600, WIDE(SERIES(z, 685440, -6894720, 76204800, -918086400, T(0))));
  return x * (T(1.1283791670955126LF) * SERIES(z, 1, -3, 10, -42, tail));
}

// x must be at least 1/2. The polynomial interpolates (x + 3) e^(x^2) erfc(x) at Chebyshev nodes in t.
T large_erfc(T x) {
  x = min(x, T(BITS == 32 ? 11 : 28));
  const T t = divide(x - T(3), x + T(3));
#if BITS == 32
  T sum = TERMS(t, -0.000543496695, -0.000284085057, 9.29516288e-05, 3.56934346e-05, T(0));
  sum = TERMS(t, 0.119527813, -0.0268276619, -0.00121315296, 0.00303680024, sum);
  sum = TERMS(t, 1.07400691, -0.883394454, 0.590228356, -0.310467235, sum);
#else
  T sum = TERMS(t, -3.4376218876655784e-10LF, -1.1430099934447282e-08LF, -8.699302272952263e-10LF,
                1.558866122216002e-09LF, T(0));
  sum = TERMS(t, -4.06573738203974e-07LF, -2.3841884967151173e-07LF, 4.465027302296961e-08LF,
              5.575181450850265e-08LF, sum);
  sum = TERMS(t, -1.7470285416415952e-05LF, -4.7503596636076955e-06LF, 2.7645933545398984e-06LF,
              1.0018119899069284e-06LF, sum);
  sum = TERMS(t, -0.0005483096839751027LF, -0.00027677789316837094LF, 0.00010756142590183302LF,
              3.0398451830690995e-05LF, sum);
  sum = TERMS(t, 0.11952776128730892LF, -0.026827234624724486LF, -0.0012124166277572678LF,
              0.0030340620057898154LF, sum);
  sum = TERMS(t, 1.0740069070883398LF, -0.8833944531698836LF, 0.5902283571041016LF,
      -0.31046726190056156LF, sum);
#endif
  return scaled_exp(-two_product(x, x), 0) * (sum / (x + T(3)));
}

T erf(T x) { return abs(x) >= T(0.5) ? copysign(T(1) - large_erfc(abs(x)), x) : small_erf(x); }

T erfc(T x) {
  if (!(abs(x) >= T(0.5))) return T(1) - small_erf(x);
  const T tail = large_erfc(abs(x));
  return x > T(0) ? tail : T(2) - tail;
}

T gelu_tanh_slope(T x, T linear, T cubic) {
  const T gate = T(1) / (T(1) + exp(T(-2) * x * (linear + cubic * x * x)));
  return gate + gate * (T(1) - gate) * x * (T(2) * linear + T(6) * cubic * x * x);
}
