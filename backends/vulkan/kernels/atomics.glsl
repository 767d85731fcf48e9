// These are views of memory for atomics, which work on words of 4 or 8 bytes. dialect.cpp defines the macros.

#if HAS_INT64_ATOMICS
#extension GL_EXT_shader_atomic_int64 : require
layout(buffer_reference, buffer_reference_align = 8) coherent buffer Atomic8 { uint64_t value; };
// This adds a zero that the compiler does not know. llvmpipe aborts on an atomic whose word is a double's bare bits.
#define WIDE_WORD(bits) (packUint2x32(bits) + uint64_t(first_workgroup >> 31))
#endif
layout(buffer_reference, buffer_reference_align = 4) coherent buffer Atomic4 { uint value; };

#if HAS_FLOAT_ATOMICS
#extension GL_EXT_shader_atomic_float : require
layout(buffer_reference, buffer_reference_align = 4) coherent buffer AtomicFloat { float value; };
#endif

// Atomics on one address serialize, so a subgroup whose threads all add to the same one reduces first. This leaves
// `must_add` set only in the thread that then holds the sum.
#if SUMS_SUBGROUPS
#extension GL_KHR_shader_subgroup_vote : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#define REDUCE_IN_SUBGROUP(position, term, must_add)               \
  if (subgroupAny(term != 0) && subgroupAllEqual(int(position))) { \
    term = subgroupAdd(term);                                      \
    must_add = subgroupElect();                                    \
  }
#else
#define REDUCE_IN_SUBGROUP(position, term, must_add)
#endif
