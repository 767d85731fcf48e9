#pragma once

#include <cstdint>
#include <functional>

#include "cpu/tuned_call.hpp"

namespace kiln::detail::cpu {

inline Block block_of(const Matrix& matrix, std::int64_t rows, std::int64_t columns) {
  return {rows, columns, matrix.row_major ? matrix.stride : 1, matrix.row_major ? 1 : matrix.stride};
}

inline const std::byte* element_of(const Matrix& matrix, std::int64_t row, std::int64_t column) {
  const Block block = block_of(matrix, 1, 1);
  return static_cast<const std::byte*>(matrix.data) +
         (row * block.outer_stride + column * block.inner_stride) * size_of(matrix.dtype);
}

struct Region {
  std::int64_t row;
  std::int64_t column;
  std::int64_t rows;
  std::int64_t columns;
};

/// Callbacks for each region of a product's result, which run while the region is in the cache.
struct RegionHooks {
  /// Writes the initial values of the sums. If empty, the sums start from zero.
  std::function<void(const Region&)> start;
  std::function<void(const Region&)> finish;
};

/// Whether a product is large enough for `multiply_by_panels` to beat Eigen on separate blocks.
bool suits_panels(std::int64_t rows, std::int64_t columns, std::int64_t depth);

/// Computes `product.c` with the convolutions' inner loop. All threads share one packed copy of `b`, where
/// each of Eigen's blocks packs its own; at 1024 cubed that makes this a quarter faster.
void multiply_by_panels(const TunedCall& call, const MatrixProduct& product, const RegionHooks& hooks);

}  // namespace kiln::detail::cpu
