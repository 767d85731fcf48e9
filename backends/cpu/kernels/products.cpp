#include <algorithm>

#include "cpu/kernels/install.hpp"
#include "cpu/kernels/vector.hpp"

// The inner loops of convolutions. Each keeps a block of sums in registers while it goes through the terms.
namespace kiln::detail::cpu::simd {
namespace {

/// The sums take 12 of 16 registers, or 24 of AVX-512's 32.
constexpr int block_rows = 6;
constexpr int panel_vectors = vector_bytes == 64 ? 4 : 2;

template <class T>
constexpr std::int64_t panel_width = panel_vectors * vector_lanes<T>;

template <class T>
void pack_panel(void* panel, const void* source, std::span<const Offsets> rows, std::int64_t columns,
                std::int64_t column_stride) {
  T* target = static_cast<T*>(panel);
  for (const Offsets& row : rows) {
    const T* const from = static_cast<const T*>(source) + row.other;
    if (columns == panel_width<T> && column_stride == 1) {
      for (int j = 0; j < panel_width<T>; j += vector_lanes<T>)
        store_vector(target + j, load_vector<vector_lanes<T>>(from + j));
    } else {
      std::fill_n(target, panel_width<T>, T{0});
      for (std::int64_t j = 0; j < columns; ++j) target[j] = from[j * column_stride];
    }
    target += panel_width<T>;
  }
}

/// Points `a` at a block's rows from `first` on. Entries past the end repeat the last row.
template <class T, int Rows>
[[gnu::always_inline]] inline void point_at_rows(const T* (&a)[Rows], const IndirectProduct& product,
                                                 std::int64_t first) {
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    a[r] = static_cast<const T*>(product.a) +
           product.rows[std::min(first + r, std::ssize(product.rows) - 1)].source;
  }
}

/// Prefetches the block of `c` that the sums will be added to.
template <int Vectors, class T>
[[gnu::always_inline]] inline void prefetch_block(const IndirectProduct& product, const T* c,
                                                  std::int64_t first) {
  for (std::int64_t row = first; row < std::min(first + block_rows, std::ssize(product.rows)); ++row) {
    constexpr int line_elements = 64 / sizeof(T);
    for (int column = 0; column < Vectors * vector_lanes<T>; column += line_elements) {
      __builtin_prefetch(c + product.rows[row].other + column, 1);
    }
  }
}

template <class T>
[[gnu::noinline]] void write_lanes(T* target, Vector<T> sums, std::int64_t count, bool accumulate) {
  for (std::int64_t j = 0; j < count; ++j) target[j] = accumulate ? target[j] + sums[j] : sums[j];
}

/// Writes the first `count` sums, or all if there are fewer.
template <class T>
[[gnu::always_inline]] inline void write(T* target, Vector<T> sums, std::int64_t count, bool accumulate) {
  if (count < vector_lanes<T>) return write_lanes(target, sums, count, accumulate);
  store_vector(target, accumulate ? sums + load_vector<vector_lanes<T>>(target) : sums);
}

template <class T, int Vectors>
void multiply_panel(const IndirectProduct product, const T* b, T* c, std::int64_t columns) {
  constexpr int lanes = vector_lanes<T>;
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * lanes) return multiply_panel<T, Vectors - 1>(product, b, c, columns);
  }
  for (std::int64_t first = 0; first < std::ssize(product.rows); first += block_rows) {
    const T* a[block_rows];
    point_at_rows(a, product, first);
    if (product.accumulate) prefetch_block<Vectors>(product, c, first);
    Vector<T> sums[block_rows][Vectors] = {};
#pragma GCC unroll 2
    for (const Offsets& term : product.terms) {
      Vector<T> factors[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) factors[v] = load_vector<lanes>(b + term.other + v * lanes);
#pragma GCC unroll 8
      for (int r = 0; r < block_rows; ++r) {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[r][v] += a[r][term.source] * factors[v];
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < block_rows; ++r) {
      if (first + r >= std::ssize(product.rows)) break;
      T* const row = c + product.rows[first + r].other;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        write(row + v * lanes, sums[r][v], v + 1 < Vectors ? lanes : columns - v * lanes, product.accumulate);
    }
  }
}

template <class T>
void indirect_product(const IndirectProduct& product) {
  const T* b = static_cast<const T*>(product.b);
  for (std::int64_t column = 0; column < product.columns;
       column += panel_width<T>, b += product.panel_stride) {
    multiply_panel<T, panel_vectors>(product, b, static_cast<T*>(product.c) + column,
                                     std::min(panel_width<T>, product.columns - column));
  }
}

/// The terms of one sum that are left over after the whole vectors of each run.
template <class T>
T sum_tails(std::span<const Offsets> terms, const T* a, const T* b, std::int64_t whole, std::int64_t run) {
  T sum = 0;
  for (const Offsets& term : terms) {
    for (std::int64_t k = whole; k < run; ++k) sum += a[term.source + k] * b[term.other + k];
  }
  return sum;
}

template <class T, int Columns>
void multiply_narrow(const IndirectProduct product, std::int64_t column, std::int64_t run) {
  constexpr int lanes = vector_lanes<T>;
  constexpr int rows = Columns == 3 ? 3 : block_rows;
  const std::int64_t whole = run - run % lanes;
  const T* const b = static_cast<const T*>(product.b) + column * product.panel_stride;
  for (std::int64_t first = 0; first < std::ssize(product.rows); first += rows) {
    const T* a[rows];
    point_at_rows(a, product, first);
    Vector<T> sums[rows][Columns] = {};
    for (const Offsets& term : product.terms) {
      for (std::int64_t k = 0; k < whole; k += lanes) {
#pragma GCC unroll 8
        for (int r = 0; r < rows; ++r) {
          const Vector<T> values = load_vector<lanes>(a[r] + term.source + k);
#pragma GCC unroll 4
          for (int j = 0; j < Columns; ++j)
            sums[r][j] += values * load_vector<lanes>(b + j * product.panel_stride + term.other + k);
        }
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) {
      if (first + r >= std::ssize(product.rows)) break;
      T* const row = static_cast<T*>(product.c) + product.rows[first + r].other + column;
#pragma GCC unroll 4
      for (int j = 0; j < Columns; ++j) {
        T sum = sum_lanes<T, lanes>(sums[r][j]);
        if (whole < run) sum += sum_tails(product.terms, a[r], b + j * product.panel_stride, whole, run);
        row[j] = product.accumulate ? row[j] + sum : sum;
      }
    }
  }
}

template <class T>
void narrow_product(const IndirectProduct& product, std::int64_t run) {
  std::int64_t column = 0;
  for (; column + 3 <= product.columns; column += 3) multiply_narrow<T, 3>(product, column, run);
  for (; column < product.columns; ++column) multiply_narrow<T, 1>(product, column, run);
}

/// The columns from `column` on in blocks of `Vectors` times `Lanes`. Returns the first that is left over.
template <class T, int Vectors, int Lanes>
[[gnu::always_inline]] inline std::int64_t multiply_columns(const IndirectProduct& product,
                                                            const Offsets& row, std::int64_t column) {
  for (; column + Vectors * Lanes <= product.columns; column += Vectors * Lanes) {
    const T* const a = static_cast<const T*>(product.a) + row.source + column;
    const T* const b = static_cast<const T*>(product.b) + column;
    T* const c = static_cast<T*>(product.c) + row.other + column;
    Vector<T, Lanes> sums[Vectors] = {};
    for (const Offsets& term : product.terms) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        sums[v] +=
            load_vector<Lanes>(a + term.source + v * Lanes) * load_vector<Lanes>(b + term.other + v * Lanes);
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      store_vector(c + v * Lanes, product.accumulate ? sums[v] + load_vector<Lanes>(c + v * Lanes) : sums[v]);
    }
  }
  return column;
}

template <class T>
void columnwise_product(const IndirectProduct& shared) {
  // Stores cannot alias a local copy, so its fields stay in registers.
  const IndirectProduct product = shared;
  for (const Offsets& row : product.rows) {
    std::int64_t column = multiply_columns<T, 4, vector_lanes<T>>(product, row, 0);
    column = multiply_columns<T, 1, vector_lanes<T>>(product, row, column);
    multiply_columns<T, 1, 1>(product, row, column);
  }
}

template <class T>
void install(RealLoops& loops) {
  loops.vector_lanes = vector_lanes<T>;
  loops.panel_width = panel_width<T>;
  loops.pack_panel = pack_panel<T>;
  loops.indirect_product = indirect_product<T>;
  loops.narrow_product = narrow_product<T>;
  loops.columnwise_product = columnwise_product<T>;
}

}  // namespace

void install_products(Kernels& kernels) {
  install<float>(kernels.reals[DType::f32]);
  install<double>(kernels.reals[DType::f64]);
}

}  // namespace kiln::detail::cpu::simd
