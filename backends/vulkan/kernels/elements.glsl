// For each dtype D: `D_from` widens the low bits of a word to the compute type, `D_bits` is its reverse, and
// `to_D` converts any compute type as `convert_element` does on the host.

bool bool_from(uint bits) { return (bits & 0xFF) != 0; }
uint bool_bits(bool value) { return uint(value); }
#define to_bool bool

float f32_from(uint bits) { return uintBitsToFloat(bits); }
uint f32_bits(float value) { return floatBitsToUint(value); }
#define to_f32 float

float bf16_from(uint bits) { return uintBitsToFloat(bits << 16); }
uint bf16_bits(float value) {
  const uint word = floatBitsToUint(value);
  return isnan(value) ? 0x7FC0 : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
}
#define to_bf16(value) bf16_from(bf16_bits(float(value)))

// GLSL leaves the rounding to f16 open, and some drivers truncate. Adding 2^13 times the value's power of two
// makes f32's own rounding drop the right bits.
float round_to_f16(float value) {
  const uint word = floatBitsToUint(value);
  const float shift = max(uintBitsToFloat((word & 0x7F800000) + (13 << 23)), 0.5);
  precise float rounded = (abs(value) + shift) - shift;
  const uint magnitude = abs(value) < 65520.0 ? floatBitsToUint(rounded) : 0x7F800000;
  return isnan(value) ? value : uintBitsToFloat(magnitude | (word & 0x80000000));
}
float f16_from(uint bits) { return unpackHalf2x16(bits).x; }
uint f16_bits(float value) { return packHalf2x16(vec2(round_to_f16(value), 0)); }
#define to_f16(value) round_to_f16(float(value))

// GLSL leaves the conversion of a real that is out of range undefined.
#define DEFINE_SATURATION(name, Integer, Real, bits)                                   \
  Integer name(Real value) {                                                           \
    const Integer least = Integer(1) << (bits - 1);                                    \
    const Integer outside = value > Real(0) ? ~least : value < Real(0) ? least : Integer(0); \
    return abs(value) < -Real(least) ? Integer(value) : outside;                       \
  }

int i32_from(uint bits) { return int(bits); }
uint i32_bits(int value) { return uint(value); }
int to_i32(bool value) { return int(value); }
int to_i32(int value) { return value; }
DEFINE_SATURATION(to_i32, int, float, 32)

int u8_from(uint bits) { return int(bits & 0xFF); }
uint u8_bits(int value) { return uint(value) & 0xFF; }
#define to_u8(value) u8_from(uint(to_i32(value)))

int i8_from(uint bits) { return bitfieldExtract(int(bits), 0, 8); }
#define i8_bits u8_bits
#define to_i8(value) i8_from(uint(to_i32(value)))

int i16_from(uint bits) { return bitfieldExtract(int(bits), 0, 16); }
uint i16_bits(int value) { return uint(value) & 0xFFFF; }
#define to_i16(value) i16_from(uint(to_i32(value)))

#if HAS_FLOAT64
double f64_from(uvec2 bits) { return packDouble2x32(bits); }
uvec2 f64_bits(double value) { return unpackDouble2x32(value); }
#define to_f64 double
DEFINE_SATURATION(to_i32, int, double, 32)
#endif

#if HAS_INT64
int64_t i64_from(uvec2 bits) { return int64_t(packUint2x32(bits)); }
uvec2 i64_bits(int64_t value) { return unpackUint2x32(uint64_t(value)); }
int64_t to_i64(bool value) { return int64_t(value); }
int64_t to_i64(int value) { return int64_t(value); }
int to_i32(int64_t value) { return int(value); }
DEFINE_SATURATION(to_i64, int64_t, float, 64)
#if HAS_FLOAT64
DEFINE_SATURATION(to_i64, int64_t, double, 64)
#endif
#endif
