// Matrix products that pack nothing: those of a small second factor, and those of integers, which wrap and
// for which Eigen 3 has no wide vectors.
#include <algorithm>

#include "cpu/kernels/install.hpp"
#include "cpu/kernels/strided_products.hpp"
#include "cpu/kernels/vector.hpp"

namespace kiln::detail::cpu::simd {
namespace {

template <class T>
Strided<const T> strided(const Matrix& matrix) {
  const Strided<const T> lines{static_cast<const T*>(matrix.data), matrix.stride};
  return matrix.row_major ? lines : lines.transposed();
}

/// `c = start + a @ b`, where all but `a` have contiguous rows. Without a start's data, it is zero.
template <class T>
struct Product {
  Strided<const T> a;
  Strided<const T> b;
  Strided<const T> start;
  Strided<T> c;
  std::int64_t columns;
  std::int64_t depth;

  template <int Rows>
  [[gnu::always_inline]] void run_rows(std::int64_t first) const {
    for (std::int64_t column = 0; column < columns; column += vector_lanes<T>) {
      const std::int64_t count = std::min<std::int64_t>(vector_lanes<T>, columns - column);
      Vector<T> sums[Rows] = {};
      for (std::int64_t k = 0; k < depth; ++k) {
        const Vector<T> factors = load_first(b.row(k) + column, count);
#pragma GCC unroll 8
        for (int r = 0; r < Rows; ++r) sums[r] += factors * a.row(first + r)[k * a.column_stride];
      }
      for (int r = 0; start.data != nullptr && r < Rows; ++r)
        sums[r] += load_first(start.row(first + r) + column, count);
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) store_first(c.row(first + r) + column, sums[r], count);
    }
  }

  /// For one dense column, and dense rows of `a`.
  [[gnu::always_inline]] void run_dots(std::int64_t rows) const {
    constexpr int lanes = vector_lanes<T>;
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t whole = (depth - 1) / lanes * lanes;
      Vector<T> sums =
          load_first(a.row(row) + whole, depth - whole) * load_first(b.data + whole, depth - whole);
      for (std::int64_t k = 0; k < whole; k += lanes)
        sums += load_vector<lanes>(a.row(row) + k) * load_vector<lanes>(b.data + k);
      *c.row(row) = sum_lanes<T, lanes>(sums) + (start.data != nullptr ? *start.row(row) : 0);
    }
  }

  [[gnu::always_inline]] void run(std::int64_t rows) const {
    if (columns == 1 && depth >= 8 && a.column_stride == 1 && b.row_stride == 1) return run_dots(rows);
    std::int64_t row = 0;
    for (; row + 4 <= rows; row += 4) run_rows<4>(row);
    for (; row < rows; ++row) run_rows<1>(row);
  }
};

template <class T>
void direct_products(const DirectProducts& shared) {
  const DirectProducts batch = shared;
  const MatrixProduct& first = batch.first;
  Product<T> product{strided<T>(first.a),
                     strided<T>(first.b),
                     {static_cast<const T*>(batch.bias), 0},
                     {static_cast<T*>(first.c), first.c_stride},
                     first.columns,
                     first.depth};
  Strided<const T> b = product.b;
  const bool transposes = b.column_stride != 1 && first.columns > 1;
  T rows_of_b[DirectProducts::most_elements];
  for (std::int64_t i = 0; i < batch.count; ++i) {
    for (std::int64_t j = 0; transposes && (i == 0 || batch.b_step != 0) && j < first.columns; ++j) {
      for (std::int64_t k = 0; k < first.depth; ++k)
        rows_of_b[k * first.columns + j] = b.data[j * b.column_stride + k];
    }
    product.b = transposes ? Strided<const T>{rows_of_b, first.columns} : b;
    product.run(first.rows);
    product.a.data += batch.a_step;
    b.data += batch.b_step;
    product.c.data += first.rows * first.c_stride;
  }
}

template <class T>
void add_dot_products(const MatrixProduct& p) {
  const Strided<const T> a = strided<T>(p.a);
  for (std::int64_t row = 0; row < p.rows; ++row) {
    for (std::int64_t column = 0; column < p.columns; ++column) {
      const T* const b = static_cast<const T*>(p.b.data) + column * p.b.stride;
      T sum = 0;
      for (std::int64_t k = 0; k < p.depth; ++k) sum += a.row(row)[k * a.column_stride] * b[k];
      static_cast<T*>(p.c)[row * p.c_stride + column] += sum;
    }
  }
}

// A block of the second factor's rows stays in the cache.
template <class T>
void integer_product(const MatrixProduct& shared) {
  const MatrixProduct p = shared;
  if (!p.b.row_major) return add_dot_products<T>(p);
  const std::int64_t step = p.rows < 4 ? 8 : 64;
  T* const c = static_cast<T*>(p.c);
  for (std::int64_t k = 0; k < p.depth; k += step) {
    Product<T>{strided<T>(p.a).transposed().from_row(k).transposed(),
               strided<T>(p.b).from_row(k),
               {c, p.c_stride},
               {c, p.c_stride},
               p.columns,
               std::min(step, p.depth - k)}
        .run(p.rows);
  }
}

}  // namespace

void install_direct_products(Kernels& kernels) {
  kernels.reals[DType::i32].matrix_product = integer_product<std::int32_t>;
  kernels.reals[DType::i64].matrix_product = integer_product<std::int64_t>;
  kernels.reals[DType::i32].direct_products = direct_products<std::int32_t>;
  kernels.reals[DType::i64].direct_products = direct_products<std::int64_t>;
  kernels.reals[DType::f32].direct_products = direct_products<float>;
  kernels.reals[DType::f64].direct_products = direct_products<double>;
}

}  // namespace kiln::detail::cpu::simd
