#pragma once

#include <algorithm>
#include <array>

#include "cpu/kernels/kernels.hpp"

namespace kiln::detail::cpu::simd {

template <class T>
struct Strided {
  T* data;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;

  T* row(std::int64_t number) const { return data + number * row_stride; }
  Strided from_row(std::int64_t number) const { return {row(number), row_stride, column_stride}; }
  Strided transposed() const { return {data, column_stride, row_stride}; }
};

/// Products of small matrices that are in the cache already, through the convolutions' inner loops. Eigen
/// would spend as long on packing them. A result has at most `MostRows` rows.
template <class T, std::int64_t MostRows>
class StridedProducts {
 public:
  explicit StridedProducts(const RealLoops& loops) : loops_(loops) {}

  /// `c = a @ b`, or `c += a @ b`. The rows of `b` are contiguous, and are read in whole vectors.
  void multiply(Strided<T> c, Strided<T> a, Strided<T> b, std::int64_t rows, std::int64_t columns,
                std::int64_t depth, bool accumulate) {
    list(rows_, rows, a.row_stride, c.row_stride);
    for (std::int64_t done = 0; done < depth; done += MostRows) {
      const std::int64_t count = std::min(MostRows, depth - done);
      list(terms_, count, a.column_stride, b.row_stride);
      loops_.indirect_product({.rows = std::span(rows_).first(rows),
                               .terms = std::span(terms_).first(count),
                               .columns = columns,
                               .a = a.data + done * a.column_stride,
                               .b = b.row(done),
                               .panel_stride = loops_.panel_width,
                               .c = c.data,
                               .accumulate = accumulate || done > 0});
    }
  }

  /// `c = a @ x` for contiguous rows and vectors.
  void multiply_vector(T* c, Strided<T> a, const T* x, std::int64_t rows, std::int64_t depth) {
    list(rows_, rows, a.row_stride, 1);
    list(terms_, 1, 0, 0);
    loops_.narrow_product({std::span(rows_).first(rows), std::span(terms_).first(1), 1, a.data, x, 0, c},
                          depth);
  }

 private:
  using Table = std::array<Offsets, MostRows>;

  static void list(Table& table, std::int64_t count, std::int64_t source_stride, std::int64_t other_stride) {
    for (std::int64_t i = 0; i < count; ++i) table[i] = {i * source_stride, i * other_stride};
  }

  const RealLoops& loops_;
  Table rows_;
  Table terms_;
};

}  // namespace kiln::detail::cpu::simd
