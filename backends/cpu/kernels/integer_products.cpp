// Matrix products of integers, which wrap. Eigen 3 has no wide vectors for them.
#include <algorithm>

#include "cpu/kernels/install.hpp"
#include "cpu/kernels/vector.hpp"

namespace kiln::detail::cpu::simd {
namespace {

template <class T>
T element(const Matrix& matrix, std::int64_t row, std::int64_t column) {
  return static_cast<const T*>(
      matrix.data)[matrix.row_major ? row * matrix.stride + column : column * matrix.stride + row];
}

/// Adds `Rows` rows from `first` on, for a row-major `b`. A block of `b`'s rows stays in the cache.
template <class T, int Rows>
void add_rows(const MatrixProduct& p, std::int64_t first, std::int64_t begin, std::int64_t end) {
  for (std::int64_t column = 0; column < p.columns; column += vector_lanes<T>) {
    const std::int64_t count = std::min<std::int64_t>(vector_lanes<T>, p.columns - column);
    Vector<T> sums[Rows] = {};
    for (std::int64_t k = begin; k < end; ++k) {
      const Vector<T> factors = load_first(static_cast<const T*>(p.b.data) + k * p.b.stride + column, count);
#pragma GCC unroll 4
      for (int r = 0; r < Rows; ++r) sums[r] += factors * element<T>(p.a, first + r, k);
    }
    for (int r = 0; r < Rows; ++r) {
      T* const c = static_cast<T*>(p.c) + (first + r) * p.c_stride + column;
      store_first(c, load_first(c, count) + sums[r], count);
    }
  }
}

template <class T>
void add_dot_products(const MatrixProduct& p) {
  for (std::int64_t row = 0; row < p.rows; ++row) {
    for (std::int64_t column = 0; column < p.columns; ++column) {
      const T* const b = static_cast<const T*>(p.b.data) + column * p.b.stride;
      T sum = 0;
      for (std::int64_t k = 0; k < p.depth; ++k) sum += element<T>(p.a, row, k) * b[k];
      static_cast<T*>(p.c)[row * p.c_stride + column] += sum;
    }
  }
}

template <class T>
void integer_product(const MatrixProduct& shared) {
  const MatrixProduct p = shared;
  if (!p.b.row_major || (p.columns == 1 && p.b.stride == 1)) return add_dot_products<T>(p);
  const std::int64_t step = p.rows < 4 ? 8 : 64;
  for (std::int64_t k = 0; k < p.depth; k += step) {
    std::int64_t row = 0;
    for (; row + 4 <= p.rows; row += 4) add_rows<T, 4>(p, row, k, std::min(k + step, p.depth));
    for (; row < p.rows; ++row) add_rows<T, 1>(p, row, k, std::min(k + step, p.depth));
  }
}

}  // namespace

void install_integer_products(Kernels& kernels) {
  kernels.reals[DType::i32].matrix_product = integer_product<std::int32_t>;
  kernels.reals[DType::i64].matrix_product = integer_product<std::int64_t>;
}

}  // namespace kiln::detail::cpu::simd
