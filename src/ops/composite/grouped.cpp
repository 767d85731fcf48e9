#include "ops/composite/grouped.hpp"

#include <algorithm>
#include <utility>

#include "kiln/ops/composite/linear.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {

AnyTensors spread_over_groups(std::span<const AnyTensor> parts) {
  const auto [rows, groups] = std::pair(parts[1].shape()[0], parts[1].shape()[1]);
  AnyTensors spread;
  for (const AnyTensor& part : parts)
    spread.push_back(reshape(part, {rows, groups, part.shape()[1] / groups, 1}));
  return spread;
}

AnyTensor centred_integers(int bits, std::span<const AnyTensor> spread) {
  AnyTensor shifts = arange(spread[0].executor(), 0, 32, bits, DType::i32);
  AnyTensor integers =
      map(Fn::bitwise_and, map(Fn::shift_right, spread[0], std::move(shifts)), (1 << bits) - 1);
  return spread.size() > 2 ? std::move(integers) - cast(spread[2], DType::i32)
                           : std::move(integers) - default_zero_point(bits);
}

AnyTensor dequantized(int bits, std::span<const AnyTensor> spread, std::int64_t depth, DType dtype) {
  AnyTensor reals = cast(centred_integers(bits, spread), DType::f32) * widen(spread[1]);
  return slice(flatten(cast(std::move(reals), dtype), 1, 3), 1, 0, depth, 1);
}

std::int64_t rows_at_a_time(Executor& executor, std::int64_t depth) {
  // Either part stays in the last cache, and a GPU's is large enough to hide its launches.
  const std::int64_t elements = executor.is_synchronous() ? 1 << 20 : 1 << 24;
  constexpr std::int64_t tile_rows = 128;
  const std::int64_t rows = std::max<std::int64_t>(elements / std::max<std::int64_t>(depth, 1), 1);
  return rows > tile_rows ? rows / tile_rows * tile_rows : rows;
}

}  // namespace kiln::detail

namespace kiln::ops {

using namespace detail;

ResultSpecs GroupedMatmul::results(Specs inputs) const {
  return {{{inputs[0]->shape[0], is_transposed ? depth : inputs[1]->shape[0]}, inputs[0]->dtype}};
}

AnyTensors GroupedMatmul::define(AnyTensors& inputs) const {
  const AnyTensor& a = inputs[0];
  Executor& executor = a.executor();
  const std::int64_t step = rows_at_a_time(executor, depth);
  AnyTensors products;
  for (std::int64_t first = 0; first < inputs[1].shape()[0] || products.empty(); first += step) {
    AnyTensors parts;
    for (const AnyTensor& part : std::span(inputs).subspan(1))
      parts.push_back(slice(part, 0, first, first + step, 1));
    AnyTensor reals = dequantized(bits, spread_over_groups(parts), depth, a.dtype());
    if (is_transposed) {
      AnyTensor term = widen(run(Matmul{}, slice(a, 1, first, first + step, 1), std::move(reals)));
      products = {products.empty() ? std::move(term) : std::move(products[0]) + std::move(term)};
    } else {
      products.push_back(run(Matmul{}, a, transpose(std::move(reals), 0, 1)));
    }
    // Fusion would otherwise dequantize many parts in one launch.
    if (first + step < inputs[1].shape()[0]) flush(executor);
  }
  return AnyTensors::of(cast(products.size() == 1 ? products[0] : cat(products, 1), a.dtype()));
}

double GroupedMatmul::multiply_adds(Specs inputs) const {
  return static_cast<double>(inputs[0]->shape[0] * inputs[1]->shape[0]) * static_cast<double>(depth);
}

}  // namespace kiln::ops
