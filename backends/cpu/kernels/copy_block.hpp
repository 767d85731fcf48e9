#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/lanes.hpp"
#include "cpu/kernels/transpose.hpp"

// Copies of elements as they are stored, for which only their size matters.
namespace kiln::detail::cpu::simd {

template <class T>
using BitsOf =
    std::conditional_t<sizeof(T) == 1, std::uint8_t,
                       std::conditional_t<sizeof(T) == 2, std::uint16_t,
                                          std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>>;

/// Stores `vector_at(i)` for vectors that cover the run. The last one overlaps its neighbour, so a run needs
/// no scalar loop for its end.
template <class T, int Lanes = vector_lanes<T>>
[[gnu::always_inline]] inline void write_run(T* target, std::int64_t count, const auto& vector_at) {
  if constexpr (Lanes > 1) {
    if (count < Lanes) return write_run<T, Lanes / 2>(target, count, vector_at);
  }
  const std::integral_constant<int, Lanes> lanes;
  for (std::int64_t i = 0; i + Lanes < count; i += Lanes) store_vector(target + i, vector_at(i, lanes));
  store_vector(target + count - Lanes, vector_at(count - Lanes, lanes));
}

/// The run has at least one element, and overlaps the source only if it is the source.
template <class T>
[[gnu::always_inline]] inline void copy_run(T* target, const T* source, std::int64_t stride,
                                            std::int64_t count) {
  if (stride == 1) {
    write_run(target, count, [&](std::int64_t i, auto lanes) { return load_vector<lanes()>(source + i); });
  } else if (stride == 0) {
    write_run(target, count,
              [value = *source](std::int64_t, auto lanes) { return Vector<T, lanes()>{} + value; });
  } else if (stride == -1) {
    KILN_INDEPENDENT_LANES
    for (std::int64_t i = 0; i < count; ++i) target[i] = source[-i];
  } else if (stride == 2) {
    KILN_INDEPENDENT_LANES
    for (std::int64_t i = 0; i < count; ++i) target[i] = source[2 * i];
  } else {
    KILN_INDEPENDENT_LANES
    for (std::int64_t i = 0; i < count; ++i) target[i] = source[i * stride];
  }
}

#ifdef __AVX512F__
/// Writes every `Stride`-th element, as when complex numbers or points are put together from their parts.
template <int Stride, class T>
void interleave_run(T* target, const T* source, std::int64_t source_stride, std::int64_t count) {
  constexpr int words = sizeof(T) / 4;
  constexpr int step = vector_lanes<T> / Stride;
  Vector<std::int32_t> places = {};
  unsigned written = 0;
  for (int word = 0; word < step * words; ++word) {
    const int lane = word / words * words * Stride + word % words;
    places[lane] = word;
    written |= 1U << lane;
  }
  const auto mask = static_cast<__mmask16>(written);
  std::int64_t i = 0;
  for (; i + step <= count; i += step) {
    const Vector<T> values = source_stride == 0 ? Vector<T>{} + *source : load_first(source + i, step);
    _mm512_mask_storeu_epi32(target + i * Stride, mask,
                             _mm512_maskz_permutexvar_epi32(mask, reinterpret_cast<__m512i>(places),
                                                            reinterpret_cast<__m512i>(values)));
  }
  for (; i < count; ++i) target[i * Stride] = source[i * source_stride];
}
#endif

template <class T>
[[gnu::noinline]] void copy_block(void* target, const Block& to, const void* source, const Block& from) {
  T* const out = static_cast<T*>(target);
  const T* const in = static_cast<const T*>(source);
  const auto [outer, inner, out_outer, out_inner] = to;
  const auto [in_outer, in_inner] = std::pair(from.outer_stride, from.inner_stride);
  if (inner == 0) return;
  if (outer > 1 && out_inner == 1 && in_outer == 1 && in_inner > 1)
    return transpose(out, out_outer, in, in_inner, inner, outer);
  if (outer > 1 && in_inner == 1 && out_outer == 1 && out_inner > 1)
    return transpose(out, out_inner, in, in_outer, outer, inner);
#ifdef __AVX512F__
  if constexpr (sizeof(T) >= 4) {
    if (inner >= 16 && (in_inner == 0 || in_inner == 1) && (out_inner == 2 || out_inner == 3)) {
      for (std::int64_t o = 0; o < outer; ++o)
        (out_inner == 2 ? interleave_run<2, T> : interleave_run<3, T>)(out + o * out_outer, in + o * in_outer,
                                                                       in_inner, inner);
      return;
    }
  }
#endif
  if (out_inner == 1 && (inner >= 4 || in_inner == 0 || in_inner == 1 || outer == 1)) {
    for (std::int64_t o = 0; o < outer; ++o)
      copy_run(out + o * out_outer, in + o * in_outer, in_inner, inner);
  } else if (inner >= outer) {
    for (std::int64_t o = 0; o < outer; ++o) {
      for (std::int64_t i = 0; i < inner; ++i)
        out[o * out_outer + i * out_inner] = in[o * in_outer + i * in_inner];
    }
  } else {
    for (std::int64_t i = 0; i < inner; ++i) {
      for (std::int64_t o = 0; o < outer; ++o)
        out[o * out_outer + i * out_inner] = in[o * in_outer + i * in_inner];
    }
  }
}

}  // namespace kiln::detail::cpu::simd
