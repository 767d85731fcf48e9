// The integer helpers of kiln/ir/functions.inc. This is included once for each value of BITS that is used.

#undef T
#undef Unsigned
#if BITS == 32
#define T int
#define Unsigned uint
#else
#define T int64_t
#define Unsigned uint64_t
#endif

T unsigned_div(T a, T b) { return T(Unsigned(a) / Unsigned(b)); }

// On magnitudes, since SPIR-V leaves the least integer over -1 undefined.
T signed_div(T a, T b) {
  const T quotient = unsigned_div(abs(a), b != 0 ? abs(b) : T(1));
  return b == 0 ? T(0) : (a < 0) != (b < 0) ? -quotient : quotient;
}

T shift_left(T a, T b) { return Unsigned(b) < BITS ? a << int(b) : T(0); }
T shift_right(T a, T b) { return a >> (Unsigned(b) < BITS ? int(b) : BITS - 1); }

T integer_pow(T a, T b) {
  if (b < 0) return a == 1 || a == -1 ? ((b & 1) != 0 ? a : T(1)) : T(0);
  T power = T(1);
  for (; b != 0; b >>= 1, a *= a) power *= (b & 1) != 0 ? a : T(1);
  return power;
}

#if BITS == 64
// A block of Philox4x32-10 (Salmon et al., 2011), and one of its words.
uvec4 philox_block(T key, T counter) {
  uvec2 k = i64_bits(key);
  uvec4 x = uvec4(i64_bits(counter), 0, 0);
  [[unroll]] for (int i = 0; i < 10; ++i) {
    uvec2 high, low;
    umulExtended(uvec2(0xD2511F53U, 0xCD9E8D57U), x.xz, high, low);
    x = uvec4(high.y ^ x.y ^ k.x, low.y, high.x ^ x.w ^ k.y, low.x);
    k += uvec2(0x9E3779B9U, 0xBB67AE85U);
  }
  return x;
}
T philox(T key, T counter, T word) {
  const uvec4 x = philox_block(key, counter);
  return T(word < 2 ? (word == 0 ? x.x : x.y) : (word == 2 ? x.z : x.w));
}
#endif
