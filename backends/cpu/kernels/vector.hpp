#pragma once

#include <cstdint>
#include <cstring>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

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

template <class T>
inline constexpr int line_elements = 64 / sizeof(T);

/// A row of a packed panel has this many vectors.
inline constexpr int panel_vectors = vector_bytes == 64 ? 4 : 2;

template <class T>
inline constexpr std::int64_t panel_width = panel_vectors * vector_lanes<T>;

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

// These two touch only the first `count` elements, which are at most a vector's. The other lanes load as
// zero.

#if defined(__AVX512F__)

inline __mmask16 mask_of_words(std::int64_t bytes) { return static_cast<__mmask16>((1U << bytes / 4) - 1); }

template <class T>
[[gnu::always_inline]] inline Vector<T> load_first(const T* source, std::int64_t count) {
  return reinterpret_cast<Vector<T>>(_mm512_maskz_loadu_ps(mask_of_words(count * sizeof(T)), source));
}

template <class T>
[[gnu::always_inline]] inline void store_first(T* target, Vector<T> vector, std::int64_t count) {
  _mm512_mask_storeu_ps(target, mask_of_words(count * sizeof(T)), reinterpret_cast<__m512>(vector));
}

#elif defined(__AVX2__)

inline __m256i mask_of_words(std::int64_t bytes) {
  return reinterpret_cast<__m256i>(Vector<int>{0, 4, 8, 12, 16, 20, 24, 28} < static_cast<int>(bytes));
}

template <class T>
[[gnu::always_inline]] inline Vector<T> load_first(const T* source, std::int64_t count) {
  return reinterpret_cast<Vector<T>>(
      _mm256_maskload_ps(reinterpret_cast<const float*>(source), mask_of_words(count * sizeof(T))));
}

template <class T>
[[gnu::always_inline]] inline void store_first(T* target, Vector<T> vector, std::int64_t count) {
  _mm256_maskstore_ps(reinterpret_cast<float*>(target), mask_of_words(count * sizeof(T)),
                      reinterpret_cast<__m256>(vector));
}

#else

template <class T>
[[gnu::always_inline]] inline Vector<T> load_first(const T* source, std::int64_t count) {
  Vector<T> vector = {};
  for (int i = 0; i < vector_lanes<T>; ++i) vector[i] = i < count ? source[i] : T{0};
  return vector;
}

template <class T>
[[gnu::always_inline]] inline void store_first(T* target, Vector<T> vector, std::int64_t count) {
  for (int i = 0; i < count; ++i) target[i] = vector[i];
}

#endif

/// Combines the lanes pairwise, which makes a far shorter chain than one after the other.
template <class T, int Lanes>
[[gnu::always_inline]] inline T fold_lanes(Vector<T, Lanes> vector, auto combine) {
  if constexpr (Lanes == 2) {
    return combine(vector[0], vector[1]);
  } else {
    Vector<T, Lanes / 2> halves[2];
    std::memcpy(halves, &vector, sizeof(vector));
    return fold_lanes<T, Lanes / 2>(combine(halves[0], halves[1]), combine);
  }
}

template <class T, int Lanes>
[[gnu::always_inline]] inline T sum_lanes(Vector<T, Lanes> vector) {
  return fold_lanes<T, Lanes>(vector, [](auto a, auto b) { return a + b; });
}

}  // namespace kiln::detail::cpu::simd
