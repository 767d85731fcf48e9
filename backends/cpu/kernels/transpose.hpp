#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cpu/kernels/vector.hpp"

namespace kiln::detail::cpu::simd {

template <class T>
[[gnu::always_inline]] inline void transpose_square(T* target, std::int64_t target_stride, const T* source,
                                                    std::int64_t source_stride) {
  static_assert(4 * sizeof(T) <= vector_bytes);
  const auto row0 = load_vector<4>(source);
  const auto row1 = load_vector<4>(source + source_stride);
  const auto row2 = load_vector<4>(source + 2 * source_stride);
  const auto row3 = load_vector<4>(source + 3 * source_stride);
  const auto upper_left = __builtin_shufflevector(row0, row1, 0, 4, 1, 5);
  const auto upper_right = __builtin_shufflevector(row0, row1, 2, 6, 3, 7);
  const auto lower_left = __builtin_shufflevector(row2, row3, 0, 4, 1, 5);
  const auto lower_right = __builtin_shufflevector(row2, row3, 2, 6, 3, 7);
  store_vector(target, __builtin_shufflevector(upper_left, lower_left, 0, 1, 4, 5));
  store_vector(target + target_stride, __builtin_shufflevector(upper_left, lower_left, 2, 3, 6, 7));
  store_vector(target + 2 * target_stride, __builtin_shufflevector(upper_right, lower_right, 0, 1, 4, 5));
  store_vector(target + 3 * target_stride, __builtin_shufflevector(upper_right, lower_right, 2, 3, 6, 7));
}

/// Interleaves the lower halves of two vectors, or the upper ones.
template <bool Upper, class V, int... Lanes>
[[gnu::always_inline]] inline V interleave(V a, V b, std::integer_sequence<int, Lanes...> /*lanes*/) {
  constexpr int count = sizeof...(Lanes);
  return __builtin_shufflevector(a, b, (Lanes / 2 + Lanes % 2 * count + (Upper ? count / 2 : 0))...);
}

/// Transposes a square of whole vectors in registers. Each round rotates the bits of an element's number by
/// one.
template <class T>
[[gnu::always_inline]] inline void transpose_vectors(Vector<T> (&rows)[vector_lanes<T>]) {
  constexpr int half = vector_lanes<T> / 2;
  constexpr auto lanes = std::make_integer_sequence<int, vector_lanes<T>>();
#pragma GCC unroll 4
  for (int round = 1; round <= half; round *= 2) {
    Vector<T> next[2 * half];
#pragma GCC unroll 8
    for (int i = 0; i < half; ++i) {
      next[2 * i] = interleave<false>(rows[i], rows[i + half], lanes);
      next[2 * i + 1] = interleave<true>(rows[i], rows[i + half], lanes);
    }
#pragma GCC unroll 16
    for (int i = 0; i < 2 * half; ++i) rows[i] = next[i];
  }
}

/// `target[c * target_stride + r] = source[r * source_stride + c]`, in squares of four.
template <class T>
void transpose_in_fours(T* target, std::int64_t target_stride, const T* source, std::int64_t source_stride,
                        std::int64_t rows, std::int64_t columns) {
  // A band of rows fills whole cache lines of the target.
  constexpr std::int64_t band_rows = 16;
  constexpr bool has_squares = 4 * sizeof(T) <= vector_bytes;
  const std::int64_t whole_rows = has_squares ? rows - rows % 4 : 0;
  const std::int64_t whole_columns = columns - columns % 4;
  for (std::int64_t band = 0; band < whole_rows; band += band_rows) {
    for (std::int64_t c = 0; c < whole_columns; c += 4) {
      for (std::int64_t r = band; r < std::min(band + band_rows, whole_rows); r += 4) {
        if constexpr (has_squares)
          transpose_square(target + c * target_stride + r, target_stride, source + r * source_stride + c,
                           source_stride);
      }
    }
  }
  for (std::int64_t c = whole_columns; c < columns; ++c) {
    for (std::int64_t r = 0; r < whole_rows; ++r)
      target[c * target_stride + r] = source[r * source_stride + c];
  }
  for (std::int64_t r = whole_rows; r < rows; ++r) {
    for (std::int64_t c = 0; c < columns; ++c) target[c * target_stride + r] = source[r * source_stride + c];
  }
}

/// The same in squares of whole vectors, as far as those reach.
template <class T>
void transpose(T* target, std::int64_t target_stride, const T* source, std::int64_t source_stride,
               std::int64_t rows, std::int64_t columns) {
  if constexpr (constexpr int lanes = vector_lanes<T>; sizeof(T) >= 4 && lanes > 4) {
    const std::int64_t whole_rows = rows - rows % lanes;
    const std::int64_t whole_columns = columns - columns % lanes;
    for (std::int64_t r = 0; r < whole_rows; r += lanes) {
      for (std::int64_t c = 0; c < whole_columns; c += lanes) {
        Vector<T> square[lanes];
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) square[i] = load_vector<lanes>(source + (r + i) * source_stride + c);
        transpose_vectors<T>(square);
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) store_vector(target + (c + i) * target_stride + r, square[i]);
      }
    }
    if (whole_columns < columns)
      transpose_in_fours(target + whole_columns * target_stride, target_stride, source + whole_columns,
                         source_stride, whole_rows, columns - whole_columns);
    target += whole_rows;
    source += whole_rows * source_stride;
    rows -= whole_rows;
  }
  if (rows > 0) transpose_in_fours(target, target_stride, source, source_stride, rows, columns);
}

}  // namespace kiln::detail::cpu::simd
