#pragma once

#include <cstring>

// Explicit vectors, for the loops whose register use cannot be left to the compiler.
namespace kiln::detail::cpu::simd {

#if defined(__AVX512F__)
inline constexpr int vector_bytes = 64;
#elif defined(__AVX2__)
inline constexpr int vector_bytes = 32;
#else
inline constexpr int vector_bytes = 16;
#endif

template <class T>
inline constexpr int vector_lanes = vector_bytes / sizeof(T);

template <class T, int Lanes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from a dependent alias.
  typedef T Type __attribute__((vector_size(Lanes * sizeof(T))));
};

template <class T, int Lanes = vector_lanes<T>>
using Vector = typename VectorOf<T, Lanes>::Type;

template <int Lanes, class T>
[[gnu::always_inline]] inline Vector<T, Lanes> load_vector(const T* source) {
  Vector<T, Lanes> vector;
  std::memcpy(&vector, source, sizeof(vector));
  return vector;
}

template <class T, class V>
[[gnu::always_inline]] inline void store_vector(T* target, V vector) {
  std::memcpy(static_cast<void*>(target), &vector, sizeof(vector));
}

template <class T, int Lanes>
[[gnu::always_inline]] inline T sum_lanes(Vector<T, Lanes> vector) {
  if constexpr (Lanes == 2) {
    return vector[0] + vector[1];
  } else {
    Vector<T, Lanes / 2> halves[2];
    std::memcpy(halves, &vector, sizeof(vector));
    return sum_lanes<T, Lanes / 2>(halves[0] + halves[1]);
  }
}

}  // namespace kiln::detail::cpu::simd
