#include "kiln/ops/composite/linear.hpp"

#include <utility>

#include "ops/composite/grouped.hpp"
#include "ops/operators.hpp"
#include "ops/scopes.hpp"

namespace kiln::ops {

using namespace detail;

ResultSpecs Linear::results(Specs inputs) const { return {{shape, inputs[0]->dtype}}; }

AnyTensors Linear::define(AnyTensors& inputs) const {
  Executor& executor = inputs[0].executor();
  return AnyTensors::of(reshape(std::move(run(executor, Matmul{}, inputs)[0]), shape));
}

ResultSpecs QuantizedMatmul::results(Specs inputs) const {
  return {{{inputs[0]->shape[0], inputs[1]->shape[1]}, inputs[0]->dtype}};
}

AnyTensors QuantizedMatmul::define(AnyTensors& inputs) const {
  // Up to this many rows the product is memory-bound, so one fused reduction reads the i8 weights directly.
  constexpr std::int64_t few_rows = 4;
  const AnyTensor& a = inputs[0];
  const auto [depth, columns] = std::pair(inputs[1].shape()[0], inputs[1].shape()[1]);
  Executor& executor = a.executor();
  if (a.shape()[0] <= few_rows && fuses(executor)) {
    // Without a flush, the ops that compute `a` would fuse into the sum and run once for each column.
    flush(executor);
    const AnyTensor integers = transpose(inputs[1], 0, 1);
    const AnyTensor scales = transpose(inputs[2], 0, 1);
    const bool is_factor = scales.shape()[1] == 1;
    AnyTensor sums =
        sum(unsqueeze(widen(a), 1) * (is_factor ? integers : widen(cast(integers * scales, a.dtype()))), 2);
    return AnyTensors::of(
        cast(is_factor ? std::move(sums) * squeeze(scales, 1) : std::move(sums), a.dtype()));
  }
  const std::int64_t width = rows_at_a_time(executor, depth);
  AnyTensors parts;
  for (std::int64_t first = 0; first < columns || parts.empty(); first += width) {
    const auto part_of = [&](const AnyTensor& x) {
      return x.shape()[1] == 1 ? x : slice(x, 1, first, first + width, 1);
    };
    parts.push_back(run(Matmul{}, a, cast(part_of(inputs[1]) * part_of(inputs[2]), a.dtype())));
    // Fusion would otherwise dequantize many parts in one launch.
    if (fuses(executor)) flush(executor);
  }
  return AnyTensors::of(parts.size() == 1 ? parts[0] : cat(parts, 1));
}

}  // namespace kiln::ops
