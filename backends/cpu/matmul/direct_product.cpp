#include "cpu/matmul/direct_product.hpp"

#include <algorithm>
#include <variant>

#include "core/arithmetic.hpp"
#include "cpu/matmul/factor.hpp"

namespace kiln::detail::cpu {

bool suits_direct_product(const TunedCall& call) {
  const std::int64_t rows = call.results[0].shape[-2];
  const std::int64_t columns = call.results[0].shape[-1];
  const std::int64_t depth = call.inputs[0]->shape()[-1];
  if (call.inputs.size() > 2) {
    const Shape& addend = call.inputs[2]->shape();
    if (addend.rank() == 0 || addend[-1] != columns || addend.numel() != columns) return false;
  }
  // A vector has a lane for each column, so dot products are faster for a few long columns.
  const bool is_small = depth <= 32 && columns <= 32 && (4 * columns >= depth || rows * depth <= 256);
  const bool has_short_dots = columns == 1 && depth <= 128 && call.inputs[0]->strides()[-1] == 1 &&
                              call.inputs[1]->strides()[-2] == 1 && (depth <= 32 || rows <= 8);
  return is_small || has_short_dots || (depth <= 4 && depth * columns <= DirectProducts::most_elements);
}

void multiply_directly(const TunedCall& call, const runtime::Array& result) {
  const Shape& shape = result.shape();
  const std::int64_t rows = shape[-2];
  const std::int64_t columns = shape[-1];
  const std::int64_t depth = call.inputs[0]->shape()[-1];
  const Factor a(call, 0, call.dtype);
  const Factor b(call, 1, call.dtype);
  runtime::ArrayRef bias;
  if (call.inputs.size() > 2)
    bias = call.engine.densify(call.inputs[2], row_major(call.inputs[2]->shape().rank()), call.dtype);
  const bool has_relu = std::get<ops::Matmul>(call.call.op).activation == ops::Matmul::Activation::relu;

  // An item is some rows of a large matrix, or a small one whole. The latter go in runs along the last axis
  // of the batch.
  const std::int64_t row_cost = (columns + 16) * (depth + 4) / 4;
  const std::int64_t piece = std::min(rows, round_up<std::int64_t>(grain_for(row_cost), 4));
  const std::int64_t pieces = ceil_div(rows, piece);
  const std::int64_t run = pieces == 1 && shape.rank() > 2 ? shape[-3] : 1;
  const std::int64_t items = shape.numel() / (rows * columns) * pieces;
  parallel_for(items, grain_for(piece * row_cost), [&](std::int64_t item, std::int64_t end) {
    while (item < end) {
      const std::int64_t matrix = item / pieces;
      const std::int64_t row = item % pieces * piece;
      const std::int64_t height = std::min(piece, rows - row);
      const std::int64_t count = std::min(end - item, run - matrix % run);
      std::byte* const c = call.at(result.data(), (matrix * rows + row) * columns);
      call.loops.direct_products(
          {.first = {height, columns, depth, a.block(matrix, row, 0), b.block(matrix, 0, 0), c, columns},
           .count = count,
           .a_step = a.batch_step(),
           .b_step = b.batch_step(),
           .bias = bias ? bias->data() : nullptr});
      if (has_relu)
        call.kernels.function(ir::Fn::relu).map[call.dtype](count * height * columns, c, c, nullptr, nullptr);
      item += count;
    }
  });
}

}  // namespace kiln::detail::cpu
