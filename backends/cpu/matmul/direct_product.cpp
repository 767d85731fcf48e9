#include "cpu/matmul/direct_product.hpp"

#include <algorithm>
#include <variant>

#include "core/arithmetic.hpp"
#include "cpu/matmul/factor.hpp"
#include "cpu/scratch.hpp"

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
  // A half type is widened and rounded a few rows at a time, while they are in the cache.
  const runtime::Array& first = *call.inputs[0];
  const bool rounds = result.dtype() != call.dtype;
  const bool widens = rounds && first.layout().is_dense();
  const Factor a(call, 0, widens ? first.dtype() : call.dtype);
  const Factor b(call, 1, call.dtype);
  runtime::ArrayRef bias;
  if (call.inputs.size() > 2)
    bias = call.engine.densify(call.inputs[2], row_major(call.inputs[2]->shape().rank()), call.dtype);
  const bool has_relu = std::get<ops::Matmul>(call.call.op).activation == ops::Matmul::Activation::relu;

  // An item is some rows of a large matrix, or a small one whole. The latter go in runs along the last axis
  // of the batch.
  const std::int64_t row_cost = (columns + 16) * (depth + 4) / 4;
  const std::int64_t cached_rows =
      rounds ? std::max<std::int64_t>(4096 / (depth + columns), 1) : shape.numel();
  const std::int64_t piece =
      std::min(rows, round_up<std::int64_t>(std::min(grain_for(row_cost), cached_rows), 4));
  const std::int64_t pieces = ceil_div(rows, piece);
  const std::int64_t run = pieces == 1 && shape.rank() > 2 ? shape[-3] : 1;
  const std::int64_t most_matrices = ceil_div(cached_rows, piece);
  const std::int64_t items = shape.numel() / (rows * columns) * pieces;
  const ElementLoops& stored = call.kernels.elements[result.dtype()];
  parallel_for(items, grain_for(piece * row_cost), [&](std::int64_t item, std::int64_t end) {
    Scratch scratch(rounds ? most_matrices * piece * (depth + columns) * call.element_bytes : 0);
    while (item < end) {
      const std::int64_t matrix = item / pieces;
      const std::int64_t row = item % pieces * piece;
      const std::int64_t height = std::min(piece, rows - row);
      const std::int64_t count = std::min({end - item, run - matrix % run, most_matrices});
      const std::int64_t lanes = count * height * columns;
      std::byte* const target = result.address_of((matrix * rows + row) * columns);
      std::byte* const c = rounds ? scratch.data() : target;
      DirectProducts batch{
          .first = {height, columns, depth, a.block(matrix, row, 0), b.block(matrix, 0, 0), c, columns},
          .count = count,
          .a_step = a.batch_step(),
          .b_step = b.batch_step(),
          .bias = bias ? bias->data() : nullptr};
      if (widens) {
        stored.load(call.at(c, lanes), batch.first.a.data,
                    {.inner = count * height * depth, .inner_stride = 1});
        batch.first.a = {call.at(c, lanes), depth, true, call.dtype};
        batch.a_step = height * depth;
      }
      call.loops.direct_products(batch);
      if (has_relu) call.kernels.function(ir::Fn::relu).map[call.dtype](lanes, c, c, nullptr, nullptr);
      if (rounds) stored.store(target, c, {.inner = lanes, .inner_stride = 1});
      item += count;
    }
  });
}

}  // namespace kiln::detail::cpu
