// This text precedes every kernel. NVRTC compiles it on the user's machine, where there may be no headers.

using int64 = long long;

__device__ inline int unsigned_div(int a, int b) { return unsigned(a) / unsigned(b); }
__device__ inline int64 unsigned_div(int64 a, int64 b) {
  return static_cast<unsigned long long>(a) / static_cast<unsigned long long>(b);
}

// These are the other integer helpers of kiln/ir/functions.inc. They compute unsigned, where overflow is
// defined. A bool operand is promoted to int.

template <class T, class Unsigned>
struct Integers {
  static constexpr Unsigned bits = 8 * sizeof(T);

  // A division takes up to a hundred instructions, and the sizes of hash tables are usually powers of two.
  __device__ static T divide(T a, T b) {
    if (b > 0 && (b & (b - 1)) == 0) return (a + (a < 0 ? b - 1 : 0)) >> (63 - __clzll(b));
    return b == 0 ? 0 : b == -1 ? T(0 - Unsigned(a)) : a / b;
  }
  __device__ static T left(T a, T b) { return Unsigned(b) < bits ? T(Unsigned(a) << b) : 0; }
  __device__ static T right(T a, T b) { return a >> (Unsigned(b) < bits ? Unsigned(b) : bits - 1); }

  __device__ static T power(T a, T b) {
    if (b < 0 && a != 1 && a != -1) return 0;
    Unsigned result = 1;
    for (Unsigned base = a, exponent = b; exponent != 0; exponent >>= 1, base *= base) {
      if (exponent & 1) result *= base;
    }
    return T(result);
  }
};
using Int32s = Integers<int, unsigned>;
using Int64s = Integers<int64, unsigned long long>;

__device__ inline int signed_div(int a, int b) { return Int32s::divide(a, b); }
__device__ inline int64 signed_div(int64 a, int64 b) { return Int64s::divide(a, b); }
__device__ inline int shift_left(int a, int b) { return Int32s::left(a, b); }
__device__ inline int64 shift_left(int64 a, int64 b) { return Int64s::left(a, b); }
__device__ inline int shift_right(int a, int b) { return Int32s::right(a, b); }
__device__ inline int64 shift_right(int64 a, int64 b) { return Int64s::right(a, b); }
__device__ inline int integer_pow(int a, int b) { return Int32s::power(a, b); }
__device__ inline int64 integer_pow(int64 a, int64 b) { return Int64s::power(a, b); }

__device__ inline int f32_as_i32(float real) { return __float_as_int(real); }

__device__ inline int dot_bytes(int unsigned_bytes, int signed_bytes, int sum) {
#if __CUDA_ARCH__ >= 610
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(unsigned_bytes), "r"(signed_bytes));
#else
  for (int bit = 0; bit < 32; bit += 8)
    sum += (unsigned_bytes >> bit & 255) * (signed char)(signed_bytes >> bit);
#endif
  return sum;
}

__device__ inline unsigned wrapping(int a) { return a; }
__device__ inline unsigned long long wrapping(int64 a) { return a; }

// A block of Philox4x32-10 (Salmon et al., 2011), and one of its words.
__device__ inline uint4 philox_block(int64 key, int64 counter) {
  unsigned k0 = key, k1 = key >> 32;
  unsigned x0 = counter, x1 = counter >> 32, x2 = 0, x3 = 0;
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const unsigned long long first = 0xD2511F53ULL * x0;
    const unsigned long long second = 0xCD9E8D57ULL * x2;
    x0 = unsigned(second >> 32) ^ x1 ^ k0;
    x1 = unsigned(second);
    x2 = unsigned(first >> 32) ^ x3 ^ k1;
    x3 = unsigned(first);
    k0 += 0x9E3779B9U;
    k1 += 0xBB67AE85U;
  }
  return {x0, x1, x2, x3};
}
__device__ inline int64 philox(int64 key, int64 counter, int64 word) {
  const uint4 block = philox_block(key, counter);
  return word < 2 ? (word == 0 ? block.x : block.y) : (word == 2 ? block.z : block.w);
}

__device__ inline unsigned shared_address(const void* pointer) {
  return unsigned(__cvta_generic_to_shared(pointer));
}

namespace kiln {

struct Half {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;
};

// With programmatic dependent launch, a kernel must call this before it touches memory. A kernel of a few
// blocks lets the next one take its places at once. A larger one would leave that only some of the SMs.
__device__ inline void wait_for_kernel_ahead() {
#if __CUDA_ARCH__ >= 900
  if (gridDim.x <= (blockDim.x >= 512 ? 32 : 8)) asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// These propagate NaN, which takes three instructions before sm_80.

template <class T>
__device__ T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
__device__ T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}
#if __CUDA_ARCH__ >= 800
__device__ inline float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
__device__ inline float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

template <class T>
__device__ T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}
// The approximate reciprocal is good to 1 ulp, and takes one instruction where a division takes eight and a
// branch.
__device__ inline float sigmoid(float x) {
  float inverse = 1 + expf(-x);
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(inverse));
  return inverse;
}

template <class T>
__device__ T gelu_gate(T x, T linear, T cubic) {
  return T(0.5) * (1 + tanh(x * (linear + cubic * x * x)));
}
// With (1 + tanh(u)) / 2 as the sigmoid of 2 u, it takes the two approximations that `tanhf` takes, but half
// the instructions, and nothing cancels for a negative x.
__device__ inline float gelu_gate(float x, float linear, float cubic) {
  constexpr float factor = -2.88539008F;
  float gate = x * fmaf(factor * cubic, x * x, factor * linear);
  asm("{ex2.approx.ftz.f32 %0, %0; add.f32 %0, %0, 0f3F800000; rcp.approx.ftz.f32 %0, %0;}" : "+f"(gate));
  return gate;
}
template <class T>
__device__ T gelu_tanh(T x, T linear, T cubic) {
  return x * gelu_gate(x, linear, cubic);
}
template <class T>
__device__ T gelu_tanh_slope(T x, T linear, T cubic) {
  const T gate = gelu_gate(x, linear, cubic);
  return fma(fma(-gate, gate, gate) * x, fma(6 * cubic, x * x, 2 * linear), gate);
}

// `widen` converts a storage type to its compute type. The narrow integers widen by C's own rules.

template <class T>
__device__ T widen(T value) {
  return value;
}
__device__ inline float widen(Half value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}
__device__ inline float widen(BFloat16 value) { return __uint_as_float(unsigned(value.bits) << 16); }

// `Narrow` converts any compute type to the storage type `To`, as `convert_element` does on the host.

// The instructions saturate, but most of them turn NaN into the least integer.
template <class To>
struct Narrow {
  template <class Integer>
  __device__ static To from(Integer value) {
    return To(value);
  }
  __device__ static To from(float value) {
    return value != value ? 0 : To(sizeof(To) == 8 ? __float2ll_rz(value) : __float2int_rz(value));
  }
  __device__ static To from(double value) {
    return value != value ? 0 : To(sizeof(To) == 8 ? __double2ll_rz(value) : __double2int_rz(value));
  }
};

template <>
struct Narrow<bool> {
  __device__ static bool from(bool value) { return value; }
};

template <>
struct Narrow<float> {
  __device__ static float from(float value) { return value; }
};

template <>
struct Narrow<double> {
  __device__ static double from(double value) { return value; }
};

template <>
struct Narrow<Half> {
  __device__ static Half from(float value) {
    Half narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
    return narrow;
  }
};

template <>
struct Narrow<BFloat16> {
  __device__ static BFloat16 from(float value) {
    BFloat16 narrow;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
#else
    const unsigned word = __float_as_uint(value);
    narrow.bits = value != value ? 0x7FC0U : (word + 0x7FFFU + ((word >> 16) & 1U)) >> 16;
#endif
    return narrow;
  }
};

// Rounds to the storage type `To`, and widens the result to its compute type.
template <class To, class From>
__device__ auto convert(From value) {
  return widen(Narrow<To>::from(value));
}
#if __CUDA_ARCH__ >= 800
// Converting a single value runs on the slow special function unit. Converting it paired with a zero does
// not, and the result is already a valid f32.
template <>
__device__ inline auto convert<BFloat16>(float value) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(value), "f"(0.0F));
  return __uint_as_float(pair);
}
#endif

// Consecutive elements move as the widest words that their size allows. Left to itself, the compiler would
// move at most four elements an instruction.

template <int Bytes>
struct WordOf {
  using Type = uint4;
};
template <>
struct WordOf<8> {
  using Type = uint2;
};
template <>
struct WordOf<4> {
  using Type = unsigned;
};
template <>
struct WordOf<2> {
  using Type = unsigned short;
};
template <>
struct WordOf<1> {
  using Type = unsigned char;
};

template <class T, int Count>
union Pack {
  using Word = typename WordOf<sizeof(T) * Count>::Type;
  static constexpr int word_count = sizeof(T) * Count / sizeof(Word);

  T elements[Count];
  Word words[word_count];
};

template <class T, int Count>
__device__ auto widen(const Pack<T, Count>& pack, int i) {
  return widen(pack.elements[i]);
}
// The compiler would move the upper one of two bf16 down, and then up again.
template <int Count>
__device__ float widen(const Pack<BFloat16, Count>& pack, int i) {
  if constexpr (Count == 1) return widen(pack.elements[0]);
  const unsigned pair = reinterpret_cast<const unsigned*>(pack.words)[i / 2];
  return __uint_as_float(i % 2 == 0 ? pair << 16 : pair & 0xFFFF0000U);
}

template <class T, class Value>
__device__ void load(const T* address, Value& value) {
  value = widen(*address);
}

template <class T, class... Values>
__device__ void load(const T* address, Values&... values) {
  using Packed = Pack<T, sizeof...(Values)>;
  Packed pack;
#pragma unroll
  for (int i = 0; i < Packed::word_count; ++i) {
    pack.words[i] = reinterpret_cast<const typename Packed::Word*>(address)[i];
  }
  int next = 0;
  ((values = widen(pack, next++)), ...);
}

template <class T, class Value>
__device__ void store(T* address, Value value) {
  *address = Narrow<T>::from(value);
}

template <class T, class... Values>
__device__ void store(T* address, Values... values) {
  using Packed = Pack<T, sizeof...(Values)>;
  const Packed pack = {{Narrow<T>::from(values)...}};
#pragma unroll
  for (int i = 0; i < Packed::word_count; ++i) {
    reinterpret_cast<typename Packed::Word*>(address)[i] = pack.words[i];
  }
}

// Atomics, on int, int64, float and double.

template <class T>
union Punned {
  T value;
  unsigned narrow;
  unsigned long long wide;
};

template <class T>
__device__ T fetch_add(T* address, T value) {
  return atomicAdd(address, value);
}
__device__ inline int64 fetch_add(int64* address, int64 value) {
  return atomicAdd(reinterpret_cast<unsigned long long*>(address), wrapping(value));
}

template <class T>
__device__ T exchange(T* address, T value) {
  Punned<T> word{value};
  if constexpr (sizeof(T) == 4) word.narrow = atomicExch(reinterpret_cast<unsigned*>(address), word.narrow);
  if constexpr (sizeof(T) == 8)
    word.wide = atomicExch(reinterpret_cast<unsigned long long*>(address), word.wide);
  return word.value;
}

template <class T, class Function>
__device__ T update(T* address, Function function) {
  for (Punned<T> seen{*address};;) {
    const Punned<T> expected = seen, next{function(seen.value)};
    if constexpr (sizeof(T) == 4) {
      seen.narrow = atomicCAS(reinterpret_cast<unsigned*>(address), expected.narrow, next.narrow);
      if (seen.narrow == expected.narrow) return seen.value;
    } else {
      seen.wide = atomicCAS(reinterpret_cast<unsigned long long*>(address), expected.wide, next.wide);
      if (seen.wide == expected.wide) return seen.value;
    }
  }
}

// Atomics on one address serialize, so a warp whose threads all add to the same one reduces first.
template <class T>
__device__ void accumulate(T* address, T value) {
  const unsigned active = __activemask();
  if (!__any_sync(active, value != 0)) return;
  int is_one_address = 0;
  if (active == ~0U) __match_all_sync(active, reinterpret_cast<unsigned long long>(address), &is_one_address);
  if (is_one_address) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
    if (threadIdx.x % 32 != 0) return;
  }
  if (value != 0) fetch_add(address, value);
}

}  // namespace kiln
