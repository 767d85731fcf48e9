// This text gives every shader its parameters, its thread ids, and memory by address. `Shader` in shader.hpp
// defines the macros that are tested here.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#if HAS_INT64
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#endif
#if HAS_8_BIT_STORAGE
#extension GL_EXT_shader_8bit_storage : require
#endif
#if HAS_16_BIT_STORAGE
#extension GL_EXT_shader_16bit_storage : require
#endif
#if USES_SUBGROUPS
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#if USES_INTEGER_DOT
#extension GL_EXT_spirv_intrinsics : require
#endif

layout(local_size_x = THREADS) in;

#define f32_as_i32 floatBitsToInt

#if USES_INTEGER_DOT
// This is OpSUDot on packed bytes, for which glslang 12 has no function.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4452)
int signed_by_unsigned(int a, int b, spirv_literal int packing);
int dot_bytes(int unsigned_bytes, int signed_bytes, int sum) { return sum + signed_by_unsigned(signed_bytes, unsigned_bytes, 0); }
#else
int dot_bytes(int unsigned_bytes, int signed_bytes, int sum) {
  [[unroll]] for (int bit = 0; bit < 32; bit += 8)
    sum += int(bitfieldExtract(uint(unsigned_bytes), bit, 8)) * bitfieldExtract(signed_bytes, bit, 8);
  return sum;
}
#endif

#define FOR(i, count) [[unroll]] for (int i = 0; i < (count); ++i)

// A shader declares its parameters as `PARAMETERS { ... }; PUSH_CONSTANTS;` and reads them from `p`.
#if PARAMETERS_IN_MEMORY
#define PARAMETERS layout(buffer_reference, buffer_reference_align = 16) readonly restrict buffer Parameters
#else
#define PARAMETERS struct Parameters
#endif
#define PUSH_CONSTANTS \
  layout(push_constant) uniform Launch { int first_workgroup; layout(offset = 8) Parameters p; }

// A launch of more workgroups than the device takes is several dispatches.
#define WORKGROUP (first_workgroup + int(gl_WorkGroupID.x))

// This is always 0, which the driver cannot know. Adding it to a mask avoids a miscompilation of constant masks.
#if HIDES_MASKS
#define HIDDEN_ZERO gl_WorkGroupID.y
#else
#define HIDDEN_ZERO 0u
#endif

// Vulkan does not say which threads share a subgroup, so threads are numbered after the subgroups.
#if USES_SUBGROUPS
#define THREAD int(gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID)
#else
#define THREAD int(gl_LocalInvocationID.x)
#endif

// Addresses are computed here, since drivers index an array in 32 bits.
#if HAS_INT64
#define Address uint64_t
Address at(Address base, int position, int bytes) { return base + uint64_t(uint(position)) * uint(bytes); }
Address at(Address base, int64_t position, int bytes) { return base + uint64_t(position) * uint(bytes); }
#else
#define Address uvec2
Address at(Address base, int position, int bytes) {
  uint high, low, carry;
  umulExtended(uint(position), uint(bytes), high, low);
  low = uaddCarry(base.x, low, carry);
  return uvec2(low, base.y + high + carry);
}
#endif

// Only the Vulkan memory model, which comes with cooperative matrices, can leave the work to the barrier.
#if SHARES_WITHIN_WORKGROUP && defined(MMA_M)
#define COHERENCE nonprivate
void share_stores() {
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer,
                 gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible);
}
#elif SHARES_DEVICE_MEMORY || SHARES_WITHIN_WORKGROUP
#define COHERENCE coherent
void share_stores() {
  groupMemoryBarrier();
  barrier();
}
#else
#define COHERENCE
#endif

#define DEFINE_ACCESS(bytes, Block, Stored, Held)                                                    \
  layout(buffer_reference, buffer_reference_align = bytes) COHERENCE buffer Block { Stored value; }; \
  Held load##bytes(Address address) { return Held(Block(address).value); }                           \
  void store##bytes(Address address, Held value) { Block(address).value = Stored(value); }

DEFINE_ACCESS(4, Bytes4, uint, uint)
DEFINE_ACCESS(8, Bytes8, uvec2, uvec2)
DEFINE_ACCESS(16, Bytes16, uvec4, uvec4)

// Without narrow storage, an element is a part of a word whose other parts other threads may be writing.
#if !HAS_8_BIT_STORAGE || !HAS_16_BIT_STORAGE
layout(buffer_reference, buffer_reference_align = 4) coherent buffer Word { uint value; };
#if HAS_INT64
#define HALVES(address) unpackUint2x32(address)
#else
#define HALVES(address) (address)
#endif

uint load_part(uvec2 address, int bits) {
  return bitfieldExtract(Word(address & ~uvec2(3, 0)).value, int(address.x & 3) * 8, bits);
}

void store_part(uvec2 address, int bits, uint value) {
  Word word = Word(address & ~uvec2(3, 0));
  uint seen = word.value, expected;
  do {
    expected = seen;
    seen =
        atomicCompSwap(word.value, expected, bitfieldInsert(expected, value, int(address.x & 3) * 8, bits));
  } while (seen != expected);
}
#endif

#if HAS_8_BIT_STORAGE
DEFINE_ACCESS(1, Bytes1, uint8_t, uint)
#else
uint load1(Address address) { return load_part(HALVES(address), 8); }
void store1(Address address, uint value) { store_part(HALVES(address), 8, value); }
#endif

#if HAS_16_BIT_STORAGE
DEFINE_ACCESS(2, Bytes2, uint16_t, uint)
#else
uint load2(Address address) { return load_part(HALVES(address), 16); }
void store2(Address address, uint value) { store_part(HALVES(address), 16, value); }
#endif
