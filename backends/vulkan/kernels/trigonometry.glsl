// C's math functions, part three: the circular functions and their inverses.

#define sin c_sin
#define cos c_cos
#define tan c_tan
#define asin c_asin
#define acos c_acos
#define atan c_atan

#define HALF_PI T(1.5707963267948966LF)

#ifndef HAS_TWO_OVER_PI
#define HAS_TWO_OVER_PI
// These are the bits of 2 / pi, after three words of zeros.
const uint two_over_pi[] = {
    0, 0, 0, 0xA2F9836E, 0x4E441529, 0xFC2757D1, 0xF534DDC0, 0xDB629599, 0x3C439041, 0xFE5163AB, 0xDEBBC561,
    0xB7246E3A, 0x424DD2E0, 0x06492EEA, 0x09D1921C, 0xFE1DEB1C, 0xB129A73E, 0xE88235F5, 0x2EBB4484,
    0xE99C7026, 0xB45F7E41, 0x3991D639, 0x835339F4, 0x9C845F8B, 0xBDF9283B, 0x1FF897FF, 0xDE05980F,
    0xEF2F118B, 0x5A0A6D1F, 0x6D367ECF, 0x27CB09B7, 0x4F463F66, 0x9E5FEA2D, 0x7527BAC7, 0xEBE5F17B,
    0x3D0739F7, 0x8A5292EA, 0x6BFB5FB1, 0x1F8D5D08, 0x56033046};

// Payne and Hanek's reduction: m 2^n (2 / pi) modulo 4, as 2 + 126 bits with the highest word first. The bits
// of 2 / pi that are skipped add multiples of 4.
uvec4 quarter_turns(uvec2 m, int n) {
  const int first = n - 2 + 96, shift = first & 31;
  uvec4 turns = uvec4(0);
  uvec2 carried = uvec2(0);
  for (int i = first / 32 + 5; i >= first / 32; --i) {
    const uint bits = two_over_pi[i] << shift | two_over_pi[i + 1] >> 1 >> (31 - shift);
    uvec2 high, low;
    umulExtended(m, uvec2(bits), high, low);
    uint first_carry, second_carry, third_carry;
    turns = uvec4(uaddCarry(carried.x, low.x, first_carry), turns.xyz);
    carried.x = uaddCarry(uaddCarry(high.x + first_carry, low.y, second_carry), carried.y, third_carry);
    carried.y = high.y + second_carry + third_carry;
  }
  return turns;
}
#endif

// The r within pi / 4 of 0 and the quadrant with x = r + quadrant pi / 2, modulo a turn. x is not negative.
T reduce_angle(T x, out int quadrant) {
  if (x < power_of_two(BITS == 32 ? 12 : 20)) {
    // All but the last of these parts of pi / 2 have exact products with the quadrant.
    const T n = roundEven(x * T(0.6366197723675814LF));
    quadrant = int(n);
    x = fma(-n, T(BITS == 32 ? 1.5703125LF : 1.5707963267341256LF), x);
    x = fma(-n, T(BITS == 32 ? 0.0004837512969970703LF : 6.077100506303966e-11LF), x);
    x = fma(-n, T(BITS == 32 ? 7.549533620476723e-08LF : 2.0222662487111665e-21LF), x);
    return fma(-n, T(BITS == 32 ? 2.563344151594519e-12LF : 8.4784276603689e-32LF), x);
  }
  quadrant = 0;
  if (isinf(x) || isnan(x)) return NAN;

  int n;
  const T m = significand(x, n) * power_of_two(DIGITS - 1), word = power_of_two(-32), high = floor(m * word);
  uvec4 turns = quarter_turns(uvec2(m - high * power_of_two(32), high), n - (DIGITS - 1));
  const bool rounds_up = (turns.x & 1 << 29) != 0;
  quadrant = int(turns.x >> 30) + int(rounds_up);
  if (rounds_up) turns = ~turns;
  const T rest = TERMS(word, turns.x & 0x3FFFFFFF, turns.y, turns.z, turns.w, T(0));
  return rest * ((rounds_up ? -HALF_PI : HALF_PI) * power_of_two(-30));
}

// (sin r, cos r) for |r| up to pi / 4.
Pair small_sin_cos(T r) {
  const T z = r * r;
  const T odd = SERIES(z, -6, 120, -5040, 362880,
                       WIDE(SERIES(z, -39916800, 6227020800.0LF, -1307674368000.0LF,
                           355687428096000.0LF, T(0))));
  const T even = SERIES(z, 24, -720, 40320, -3628800,
                        WIDE(SERIES(z, 479001600, -87178291200.0LF, 20922789888000.0LF,
                            -6402373705728000.0LF, T(0))));
  return Pair(fma(r * z, odd, r), fma(z, fma(z, even, T(-0.5)), T(1)));
}

// sin(x + quadrants pi / 2) for an x that is not negative.
T shifted_sin(T x, int quadrants) {
  int quadrant;
  const Pair both = small_sin_cos(reduce_angle(x, quadrant));
  quadrant += quadrants;
  const T value = (quadrant & 1) == 0 ? both.x : both.y;
  return (quadrant & 2) == 0 ? value : -value;
}

T sin(T x) { return shifted_sin(abs(x), signbit(x) ? 2 : 0); }
T cos(T x) { return shifted_sin(abs(x), 1); }

T tan(T x) {
  int quadrant;
  Pair both = small_sin_cos(reduce_angle(abs(x), quadrant));
  if ((quadrant & 1) != 0) both = Pair(-both.y, both.x);
  return divide(signbit(x) ? -both.x : both.x, both.y);
}

// t must be in [0, 1].
T small_atan(T t) {
  const bool is_far = t > T(0.41421356237309503LF);
  const T u = is_far ? divide(t - T(1), t + T(1)) : t, z = -u * u;
  const T tail = WIDE(SERIES(z, 19, 21, 23, 25, SERIES(z, 27, 29, 31, 33, SERIES(z, 35, 37, 39, 41, T(0)))));
  return fma(u * z, SERIES(z, 3, 5, 7, 9, SERIES(z, 11, 13, 15, 17, tail)), u) +
      (is_far ? HALF_PI / 2 : T(0));
}

T atan2(T y, T x) {
  const T low = min(abs(x), abs(y)), high = max(abs(x), abs(y));
  T angle = small_atan(high == T(0) ? T(0) : low == high ? T(1) : divide(low, high));
  if (abs(y) > abs(x)) angle = HALF_PI - angle;
  if (signbit(x)) angle = 2 * HALF_PI - angle;
  return isnan(x) || isnan(y) ? NAN : copysign(angle, y);
}

T atan(T x) { return atan2(x, T(1)); }
T asin(T x) { return atan2(x, sqrt((T(1) - x) * (T(1) + x))); }
T acos(T x) { return atan2(sqrt((T(1) - x) * (T(1) + x)), x); }
