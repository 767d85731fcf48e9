// The operands of one MMA in the device's shape. For the KHR extension, the scope stands in for the matrix's use:
// see `make_matrices_khr` in spirv.hpp.
#define MatrixA fcoopmatNV<16, (COOPERATIVE_KHR != 0 ? 1 : gl_ScopeSubgroup), MMA_M, MMA_K>
#define MatrixB fcoopmatNV<16, (COOPERATIVE_KHR != 0 ? 2 : gl_ScopeSubgroup), MMA_K, MMA_N>
#define Accumulator fcoopmatNV<32, gl_ScopeSubgroup, MMA_M, MMA_N>

// The factors' elements. In a shader for bf16, `make_halves_bf16` in spirv.hpp gives GLSL's f16 that meaning, so
// such a shader must not use GLSL's functions for packing halves.
#if MATRICES_ARE_BF16
#define half_from bf16_from
#define half_bits bf16_bits
vec2 unpack_halves(uint word) { return uintBitsToFloat(uvec2(word << 16, word & 0xFFFF0000)); }
#else
#define half_from f16_from
#define half_bits f16_bits
#define unpack_halves unpackHalf2x16
#endif

uint pack_halves(float first, float second) {
#if ROUNDS_F16 && !MATRICES_ARE_BF16
  return packFloat2x16(f16vec2(first, second));
#else
  return half_bits(first) | half_bits(second) << 16;
#endif
}
