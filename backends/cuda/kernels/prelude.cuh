// What precedes every kernel. NVRTC compiles it on the user's machine, where there may be no headers.

using int64 = long long;

__device__ inline int unsigned_div(int a, int b) { return unsigned(a) / unsigned(b); }
__device__ inline int64 unsigned_div(int64 a, int64 b) {
  return static_cast<unsigned long long>(a) / static_cast<unsigned long long>(b);
}

// A word of Philox4x32-10 (Salmon et al., 2011).
__device__ inline int64 philox(int64 key, int64 counter, int64 word) {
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
  return word < 2 ? (word == 0 ? x0 : x1) : (word == 2 ? x2 : x3);
}

namespace kiln {

struct Half {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;
};

// From a storage type to its compute type. The narrow integers widen by C's own rules.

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

// From any compute type to the storage type `To`, as `convert_element` does on the host.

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

template <class T, int Count>
union Pack {
  using Word = typename WordOf<sizeof(T) * Count>::Type;
  static constexpr int word_count = sizeof(T) * Count / sizeof(Word);

  T elements[Count];
  Word words[word_count];
};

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
  ((values = widen(pack.elements[next++])), ...);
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

}  // namespace kiln
