#include <algorithm>
#include <type_traits>

#include "core/elements.hpp"
#include "cpu/kernels/install.hpp"
#include "cpu/kernels/transpose.hpp"

// The loops that read a product's second factor as it is stored. `W` is its element type, and `T` that of the
// sums.
namespace kiln::detail::cpu::simd {
namespace {

template <class T, class W>
[[gnu::always_inline]] inline Vector<T> load_widened(const W* source) {
  constexpr int lanes = vector_lanes<T>;
  if constexpr (std::is_same_v<W, T>) {
    return load_vector<lanes>(source);
  } else {
    // g++ 12 widens a generic vector one half at a time, so the instructions are named.
#if defined(__AVX512F__)
    const auto halves = [&] { return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source)); };
    constexpr __mmask16 all = 0xFFFF;
    if constexpr (std::is_same_v<W, Half>) return _mm512_maskz_cvtph_ps(all, halves());
    if constexpr (std::is_same_v<W, BFloat16>)
      return reinterpret_cast<Vector<T>>(
          _mm512_maskz_slli_epi32(all, _mm512_maskz_cvtepu16_epi32(all, halves()), 16));
    return _mm512_maskz_cvtepi32_ps(
        all, _mm512_maskz_cvtepi8_epi32(all, _mm_loadu_si128(reinterpret_cast<const __m128i*>(source))));
#elif defined(__AVX2__)
    const auto* const packet = reinterpret_cast<const __m128i*>(source);
    if constexpr (std::is_same_v<W, Half>) return _mm256_cvtph_ps(_mm_loadu_si128(packet));
    if constexpr (std::is_same_v<W, BFloat16>)
      return reinterpret_cast<Vector<T>>(
          _mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(packet)), 16));
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(packet)));
#else
    Vector<T> vector = {};
    for (int i = 0; i < lanes; ++i) vector[i] = convert_element<T>(source[i]);
    return vector;
#endif
  }
}

/// Reads only the first `count` elements, or a whole vector if there are more.
template <class T, class W>
[[gnu::always_inline]] inline Vector<T> load_up_to(const W* source, std::int64_t count) {
  if (count >= vector_lanes<T>) [[likely]]
    return load_widened<T>(source);
  if constexpr (std::is_same_v<W, T>) {
    return load_first(source, count);
  } else {
    W padded[vector_lanes<T>] = {};
    std::copy_n(source, count, padded);
    return load_widened<T>(padded);
  }
}

template <class T>
[[gnu::always_inline]] inline void store_up_to(T* target, Vector<T> vector, std::int64_t count) {
  if (count < vector_lanes<T>) return store_first(target, vector, count);
  store_vector(target, vector);
}

/// Packs up to a vector of columns that each lie contiguous in memory.
template <class T, class W>
void pack_columns(T* target, std::int64_t pitch, const W* source, std::int64_t rows, std::int64_t columns,
                  std::int64_t stride) {
  constexpr int lanes = vector_lanes<T>;
  for (std::int64_t row = 0; row < rows; row += lanes) {
    Vector<T> square[lanes];
#pragma GCC unroll 16
    for (int j = 0; j < lanes; ++j) {
      const W* const from = source + std::min<std::int64_t>(j, columns - 1) * stride + row;
      __builtin_prefetch(from + 4 * line_elements<W>);
      square[j] = load_up_to<T>(from, rows - row);
    }
    transpose_vectors<T>(square);
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) {
      if (row + i < rows) store_vector(target + (row + i) * pitch, square[i]);
    }
  }
}

template <class T, class W>
void pack_block(void* panels, std::int64_t pitch, std::int64_t panel_stride, const void* source,
                const Block& shared) {
  constexpr int lanes = vector_lanes<T>;
  const Block block = shared;
  const W* const from = static_cast<const W*>(source);
  const auto target = [&](std::int64_t column) {
    return static_cast<T*>(panels) + column / panel_width<T> * panel_stride + column % panel_width<T>;
  };
  if (block.inner_stride != 1 && block.outer_stride == 1) {
    for (std::int64_t column = 0; column < block.inner; column += lanes)
      pack_columns(target(column), pitch, from + column * block.inner_stride, block.outer,
                   block.inner - column, block.inner_stride);
    return;
  }
  for (std::int64_t row = 0; row < block.outer; ++row) {
    for (std::int64_t column = 0; column < block.inner; column += lanes) {
      const W* const run = from + row * block.outer_stride + column * block.inner_stride;
      T* const packed = target(column) + row * pitch;
      if (block.inner_stride == 1) {
        // The hardware does not prefetch from one row to the next.
        __builtin_prefetch(run + 8 * block.outer_stride);
        store_vector(packed, load_up_to<T>(run, block.inner - column));
      } else {
        for (int j = 0; j < lanes; ++j)
          packed[j] = column + j < block.inner ? convert_element<T>(run[j * block.inner_stride]) : T{0};
      }
    }
  }
}

constexpr int dot_columns = 4;
/// With `dot_columns`, the sums take half of the registers.
constexpr int dot_rows = vector_bytes == 64 ? 4 : 2;

/// Adds the dot products of `Rows` rows of `a` from `row` on with the columns of `b` from `column` on.
template <class T, class W, int Rows>
[[gnu::always_inline]] inline void add_dots(const MatrixProduct& product, std::int64_t row,
                                            std::int64_t column) {
  constexpr int lanes = vector_lanes<T>;
  if constexpr (Rows > 1) {
    if (product.rows - row < Rows) return add_dots<T, W, Rows - 1>(product, row, column);
  }
  const T* const a = static_cast<const T*>(product.a.data) + row * product.a.stride;
  const W* b[dot_columns];
  for (int j = 0; j < dot_columns; ++j)
    b[j] =
        static_cast<const W*>(product.b.data) + std::min(column + j, product.columns - 1) * product.b.stride;
  Vector<T> sums[Rows][dot_columns] = {};
  const auto add = [&](std::int64_t k, std::int64_t count) __attribute__((always_inline)) {
    Vector<T> terms[Rows];
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) terms[r] = load_up_to<T>(a + r * product.a.stride + k, count);
#pragma GCC unroll 4
    for (int j = 0; j < dot_columns; ++j) {
      const Vector<T> weights = load_up_to<T>(b[j] + k, count);
#pragma GCC unroll 4
      for (int r = 0; r < Rows; ++r) sums[r][j] += terms[r] * weights;
    }
  };
  std::int64_t k = 0;
  for (; k + line_elements<W> <= product.depth; k += line_elements<W>) {
    // Columns are too short for the hardware to find the next ones in time.
    for (const W* const own : b) __builtin_prefetch(own + k + 2 * dot_columns * product.b.stride);
#pragma GCC unroll 4
    for (int part = 0; part < line_elements<W>; part += lanes) add(k + part, lanes);
  }
  for (; k < product.depth; k += lanes) add(k, product.depth - k);
#pragma GCC unroll 4
  for (int r = 0; r < Rows; ++r) {
    T* const c = static_cast<T*>(product.c) + (row + r) * product.c_stride + column;
#pragma GCC unroll 4
    for (int j = 0; j < dot_columns; ++j) {
      if (column + j < product.columns) c[j] += sum_lanes<T, lanes>(sums[r][j]);
    }
  }
}

template <class T, class W>
void dot_products(const MatrixProduct& shared) {
  const MatrixProduct product = shared;
  for (std::int64_t column = 0; column < product.columns; column += dot_columns) {
    for (std::int64_t row = 0; row < product.rows; row += dot_rows)
      add_dots<T, W, dot_rows>(product, row, column);
  }
}

/// Adds the terms from `first` on to the `count` columns from `column` on, which fill at most two vectors.
template <class T, class W, int Terms>
[[gnu::always_inline]] inline void add_rows(const MatrixProduct& product, std::int64_t first,
                                            std::int64_t column, std::int64_t count) {
  constexpr int lanes = vector_lanes<T>;
  const bool has_second = count > lanes;
  Vector<T> weights[Terms][2] = {};
#pragma GCC unroll 8
  for (int k = 0; k < Terms; ++k) {
    const W* const b = static_cast<const W*>(product.b.data) + (first + k) * product.b.stride + column;
    __builtin_prefetch(b + Terms * product.b.stride);
    __builtin_prefetch(b + Terms * product.b.stride + lanes);
    weights[k][0] = load_up_to<T>(b, count);
    if (has_second) weights[k][1] = load_up_to<T>(b + lanes, count - lanes);
  }
  for (std::int64_t row = 0; row < product.rows; ++row) {
    const T* const a = static_cast<const T*>(product.a.data) + row * product.a.stride + first;
    T* const c = static_cast<T*>(product.c) + row * product.c_stride + column;
    Vector<T> sums[2] = {load_up_to<T>(c, count),
                         has_second ? load_up_to<T>(c + lanes, count - lanes) : Vector<T>{}};
#pragma GCC unroll 8
    for (int k = 0; k < Terms; ++k) {
      sums[0] += a[k] * weights[k][0];
      sums[1] += a[k] * weights[k][1];
    }
    store_up_to(c, sums[0], count);
    if (has_second) store_up_to(c + lanes, sums[1], count - lanes);
  }
}

template <class T, class W, int Terms>
void sweep_rows(const MatrixProduct product, std::int64_t first) {
  constexpr int width = 2 * vector_lanes<T>;
  std::int64_t column = 0;
  for (; column + width <= product.columns; column += width)
    add_rows<T, W, Terms>(product, first, column, width);
  if (column < product.columns) add_rows<T, W, Terms>(product, first, column, product.columns - column);
}

template <class T, class W>
void row_products(const MatrixProduct& product) {
  // The weights take half of the registers.
  constexpr int terms = vector_bytes == 64 ? 8 : 4;
  std::int64_t first = 0;
  for (; first + terms <= product.depth; first += terms) sweep_rows<T, W, terms>(product, first);
  for (; first < product.depth; ++first) sweep_rows<T, W, 1>(product, first);
}

template <class T, class W>
constexpr WeightLoops loops_of{pack_block<T, W>, dot_products<T, W>, row_products<T, W>};

}  // namespace

void install_weights(Kernels& kernels) {
  PerDType<WeightLoops>& of_f32 = kernels.reals[DType::f32].weights;
  of_f32[DType::f32] = loops_of<float, float>;
  of_f32[DType::f16] = loops_of<float, Half>;
  of_f32[DType::bf16] = loops_of<float, BFloat16>;
  of_f32[DType::i8] = loops_of<float, std::int8_t>;
  kernels.reals[DType::f64].weights[DType::f64] = loops_of<double, double>;
}

}  // namespace kiln::detail::cpu::simd
