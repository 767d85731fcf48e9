#include <algorithm>

#include "cpu/kernels/install.hpp"
#include "cpu/kernels/vector.hpp"

// The inner loops of convolutions. Each keeps a block of sums in registers while it goes through the terms.
namespace kiln::detail::cpu::simd {
namespace {

/// With `panel_vectors`, the sums take 12 of 16 registers, or 24 of AVX-512's 32.
constexpr int block_rows = 6;

template <class T>
void pack_panel(void* panel, const void* source, std::span<const Offsets> rows, std::int64_t columns) {
  T* target = static_cast<T*>(panel);
  for (const Offsets& row : rows) {
    const T* const from = static_cast<const T*>(source) + row.other;
    if (columns == panel_width<T>) {
      for (int j = 0; j < panel_width<T>; j += vector_lanes<T>)
        store_vector(target + j, load_vector<vector_lanes<T>>(from + j));
    } else {
      for (std::int64_t j = 0; j < columns; j += vector_lanes<T>)
        store_vector(target + j, load_first(from + j, std::min<std::int64_t>(columns - j, vector_lanes<T>)));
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
    for (int column = 0; column < Vectors * vector_lanes<T>; column += line_elements<T>) {
      __builtin_prefetch(c + product.rows[row].other + column, 1);
    }
  }
}

/// Writes the first `count` sums, or all if there are fewer.
template <class T>
[[gnu::always_inline]] inline void write(T* target, Vector<T> sums, std::int64_t count, bool accumulate) {
  if (count < vector_lanes<T>)
    return store_first(target, accumulate ? sums + load_first(target, count) : sums, count);
  store_vector(target, accumulate ? sums + load_vector<vector_lanes<T>>(target) : sums);
}

/// Writes a block of sums, of which `columns` columns exist.
template <class T, int Rows, int Vectors>
[[gnu::always_inline]] inline void write_block(const IndirectProduct& product,
                                               const Vector<T> (&sums)[Rows][Vectors], T* c,
                                               std::int64_t first, std::int64_t columns) {
  constexpr int lanes = vector_lanes<T>;
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    if (first + r >= std::ssize(product.rows)) break;
    T* const row = c + product.rows[first + r].other;
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v)
      write(row + v * lanes, sums[r][v], v + 1 < Vectors ? lanes : columns - v * lanes, product.accumulate);
  }
}

/// Computes the blocks that start at the rows from `first` up to `end`.
template <class T, int Vectors, int Rows>
[[gnu::noinline]] void multiply_blocks(const IndirectProduct product, const T* b, T* c, std::int64_t columns,
                                       std::int64_t first, std::int64_t end) {
  constexpr int lanes = vector_lanes<T>;
  for (; first < end; first += Rows) {
    const T* a[Rows];
    point_at_rows(a, product, first);
    if (product.accumulate) prefetch_block<Vectors>(product, c, first);
    Vector<T> sums[Rows][Vectors] = {};
#pragma GCC unroll 2
    for (const Offsets& term : product.terms) {
      Vector<T> factors[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) factors[v] = load_vector<lanes>(b + term.other + v * lanes);
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[r][v] += a[r][term.source] * factors[v];
      }
    }
    write_block<T, Rows, Vectors>(product, sums, c, first, columns);
  }
}

template <class T, int Vectors>
void multiply_panel(const IndirectProduct& product, const T* b, T* c, std::int64_t columns) {
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * vector_lanes<T>)
      return multiply_panel<T, Vectors - 1>(product, b, c, columns);
  }
  // The last rows go in shorter blocks. Two of four keep more sums under way than one of six and one of two.
  const std::int64_t rows = std::ssize(product.rows);
  if (rows <= 2) return multiply_blocks<T, Vectors, 2>(product, b, c, columns, 0, rows);
  const std::int64_t spare = (rows + 1) / 2 * 2 % block_rows;
  const std::int64_t whole = spare == 0 ? rows : (rows + 1) / 2 * 2 - (spare == 2 ? 8 : 4);
  if (whole > 0) multiply_blocks<T, Vectors, block_rows>(product, b, c, columns, 0, whole);
  if (whole < rows) multiply_blocks<T, Vectors, 4>(product, b, c, columns, whole, rows);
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

/// Computes `Rows` rows of up to `Vectors` vectors of columns. The rows share each load of `b`.
template <class T, int Vectors, int Rows>
[[gnu::always_inline]] inline void multiply_columns(const IndirectProduct& product, std::int64_t first,
                                                    std::int64_t column) {
  constexpr int lanes = vector_lanes<T>;
  const std::int64_t columns = product.columns - column;
  const auto load = [&](const T* run, int v) {
    return Vectors == 1 ? load_first(run, std::min<std::int64_t>(columns, lanes))
                        : load_vector<lanes>(run + v * lanes);
  };
  const T* a[Rows];
  point_at_rows(a, product, first);
  const T* const b = static_cast<const T*>(product.b) + column;
  Vector<T> sums[Rows][Vectors] = {};
  for (const Offsets& term : product.terms) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const Vector<T> factor = load(b + term.other, v);
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) sums[r][v] += load(a[r] + (column + term.source), v) * factor;
    }
  }
  write_block<T, Rows, Vectors>(product, sums, static_cast<T*>(product.c) + column, first, columns);
}

template <class T, int Vectors, int Rows>
[[gnu::always_inline]] inline void multiply_rows(const IndirectProduct& product, std::int64_t first) {
  std::int64_t column = 0;
  for (; column + Vectors * vector_lanes<T> <= product.columns; column += Vectors * vector_lanes<T>)
    multiply_columns<T, Vectors, Rows>(product, first, column);
  for (; column < product.columns; column += vector_lanes<T>)
    multiply_columns<T, 1, Rows>(product, first, column);
}

template <class T>
void columnwise_product(const IndirectProduct& shared) {
  // Stores cannot alias a local copy, so its fields stay in registers.
  const IndirectProduct product = shared;
  std::int64_t first = 0;
  for (; first + 3 <= std::ssize(product.rows); first += 4) multiply_rows<T, 2, 4>(product, first);
  for (; first < std::ssize(product.rows); ++first) multiply_rows<T, 4, 1>(product, first);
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
