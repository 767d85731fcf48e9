#include <algorithm>
#include <array>
#include <utility>

#include "cpu/linalg/matrices.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

constexpr Index panel = 2 * Columns::block;

/// Applies the steps from `start` to `end` to `Width` later columns, whose chains of operations overlap. The
/// swaps count from 1.
template <int Width>
void update(const PaddedMatrix& a, const std::int32_t* swaps, Index start, Index end, Index first) {
  const Index whole = block_start(end + Columns::block - 1);
  // A copy has the columns side by side, in vectors.
  std::array<Eigen::Array<double, Width, 1>, panel> top;
  for (Index j = 0; j < Width; ++j) {
    double* const column = a[first + j];
    for (Index k = start; k < end; ++k) std::swap(column[k], column[swaps[k] - 1]);
    for (Index i = start; i < whole; ++i) top[i - start][j] = column[i];
  }
  for (Index i = start; i < whole; ++i) {
    Eigen::Array<double, Width, 1> row = top[i - start];
    for (Index k = start; k < std::min(i, end); ++k) row -= a[k][i] * top[k - start];
    top[i - start] = row;
    for (Index j = 0; j < Width; ++j) a[first + j][i] = row[j];
  }
  factor_loops().subtract_products(a.below(whole, start, end - start), a[first] + start,
                                   a.below(whole, first, Width));
}

/// Factors a row-major matrix where it lies. Panels would cost a small one more than its arithmetic.
template <class T>
void factor_small(Eigen::Map<RowMajor<T>> a, std::int32_t* swaps) {
  const Index rows = a.rows();
  const Index columns = a.cols();
  for (Index k = 0; k < std::min(rows, columns); ++k) {
    Index pivot = k;
    T largest = std::abs(a(k, k));
    for (Index i = k + 1; i < rows; ++i) {
      pivot = std::abs(a(i, k)) > largest ? i : pivot;
      largest = std::max(largest, std::abs(a(i, k)));
    }
    swaps[k] = static_cast<std::int32_t>(pivot + 1);
    T* const top = &a(k, 0);
    T* const other = &a(pivot, 0);
#pragma omp simd
    for (Index j = 0; j < columns; ++j) std::swap(top[j], other[j]);
    const T divisor = top[k] == 0 ? 1 : top[k];
    for (Index i = k + 1; i < rows; ++i) {
      T* const row = &a(i, 0);
      const T factor = row[k] /= divisor;
#pragma omp simd
      for (Index j = k + 1; j < columns; ++j) row[j] -= factor * top[j];
    }
  }
}

template <class T>
void solve_each(const runtime::Array& a, const runtime::Array& x, std::int32_t* failures) {
  const Index size = x.shape()[-2];
  const Index count = x.shape()[-1];
  parallel_for(x.shape().numel() / (size * count), grain_for(8 * size * size * (size + count)),
               [&](std::int64_t index, std::int64_t end) {
                 RowMajor<T> both(size, size + count);
                 Eigen::VectorXi swaps(size);
                 for (; index < end; ++index) {
                   auto solution = matrix_in<T>(x, index, size, count);
                   both.leftCols(size) = matrix_in<T>(a, index, size, size);
                   both.rightCols(count) = solution;
                   factor_small<T>({both.data(), size, size + count}, swaps.data());
                   failures[index] = 0;
                   for (Index i = size - 1; i >= 0; --i) {
                     auto row = both.row(i).tail(count);
                     for (Index j = i + 1; j < size; ++j) row -= both(i, j) * solution.row(j);
                     solution.row(i) = row / both(i, i);
                     if (both(i, i) == 0) failures[index] = static_cast<std::int32_t>(i + 1);
                   }
                 }
               });
}

}  // namespace

void solve_small(const runtime::Array& a, const runtime::Array& x, const runtime::Array& failures) {
  (a.dtype() == DType::f64 ? solve_each<double>
                           : solve_each<float>)(a, x, reinterpret_cast<std::int32_t*>(failures.data()));
}

// A panel is factored column by column, and then updates the later ones while it is in the cache.
void factor_lu(const Sample& sample) {
  const Index steps = sample.size(1, -1);
  std::int32_t* const swaps = sample.integers(1, steps);
  if (sample.size(0, -2) * sample.size(0, -1) <= 32 * 32) {
    return sample.dtype() == DType::f64 ? factor_small(sample.input_in_result<double>(), swaps)
                                        : factor_small(sample.input_in_result<float>(), swaps);
  }
  const PaddedMatrix a = sample.input();
  for (Index start = 0; start < steps; start += panel) {
    const Index end = std::min(start + panel, steps);
    for (Index k = start; k < end; ++k) {
      update<1>(a, swaps, start, k, k);
      auto column = a.view().col(k).tail(a.rows() - k);
      const double largest = column.cwiseAbs().maxCoeff();
      Index pivot = k;
      while (pivot + 1 < a.rows() && std::abs(a[k][pivot]) < largest) ++pivot;
      swaps[k] = static_cast<std::int32_t>(pivot + 1);
      for (Index j = start; j <= k; ++j) std::swap(a[j][k], a[j][pivot]);
      if (a[k][k] != 0) column.tail(column.size() - 1) /= a[k][k];
    }
    constexpr int width = 8;
    const Index strips = (a.columns() - end) / width;
    parallel_for(strips, grain_for((a.rows() - start + 64) * panel * width / 4),
                 [&](std::int64_t strip, std::int64_t stop) {
                   for (; strip < stop; ++strip) update<width>(a, swaps, start, end, end + strip * width);
                 });
    for (Index j = end + strips * width; j < a.columns(); ++j) update<1>(a, swaps, start, end, j);
  }
  for (Index j = 0; j < steps; ++j) {
    for (Index k = (j / panel + 1) * panel; k < steps; ++k) std::swap(a[j][k], a[j][swaps[k] - 1]);
  }
  sample.set(0, a.view());
}

}  // namespace kiln::detail::cpu
