// Memory for atomics, which work on words of 4 or 8 bytes. dialect.cpp defines the macros.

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

// Atomics on one element take turns, so threads of a subgroup that add to the same one add up first. This sets
// `is_due` in the threads that are left with something to add.
#if SUMS_SUBGROUPS
#extension GL_KHR_shader_subgroup_vote : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#define POOL(position, term, is_due)                               \
  if (subgroupAny(term != 0) && subgroupAllEqual(int(position))) { \
    term = subgroupAdd(term);                                      \
    is_due = subgroupElect();                                      \
  }
#else
#define POOL(position, term, is_due)
#endif
