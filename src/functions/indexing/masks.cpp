#include "functions/indexing/masks.hpp"

#include <utility>

#include "core/fail.hpp"
#include "kiln/ops/indexing.hpp"
#include "kiln/ops/reductions.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {

AnyTensor positions_of_true(AnyTensor x) {
  const AnyTensor mask = flatten(cast(std::move(x), DType::boolean), 0, -1);
  AnyTensor all = positions_along(mask, 0);
  if (mask.shape()[0] == 0) return all;
  const AnyTensor seen = scan(ops::Scan::Kind::sum, mask, 0);
  const std::int64_t count = read_size(select(seen, 0, -1));
  // The positions of the zeros go after the nonzero ones, so that the scatter's indices are distinct.
  AnyTensor places = where(mask, seen - 1, all - seen + count);
  return slice(run(ops::Scatter{.caller = "nonzero", .distinct = true}, all, std::move(places), all), 0, 0,
               count, 1);
}

AnyTensor nonzero(AnyTensor x) {
  const Shape shape = x.shape();
  const AnyTensor positions = unsqueeze(positions_of_true(std::move(x)), 1);
  if (shape.rank() == 0) return slice(positions, 1, 0, 0, 1);
  AnyTensors coordinates;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t stride = around_axis(shape, axis)[2];
    coordinates.push_back(map(Fn::fmod, map(Fn::trunc_divide, positions, stride), shape[axis]));
  }
  return cat(coordinates, 1);
}

AnyTensor masked_select(AnyTensor x, AnyTensor mask) {
  if (mask.dtype() != DType::boolean) fail("masked_select: expected a bool mask, got {}", mask.dtype());
  const std::optional<Shape> shape = try_broadcast(x.shape(), mask.shape());
  if (!shape) fail("masked_select: shapes do not broadcast: {} and {}", x.shape(), mask.shape());
  return gather_lines({0, "masked_select", true}, flatten(expand(std::move(x), *shape), 0, -1),
                      positions_of_true(expand(std::move(mask), *shape)));
}

}  // namespace kiln::detail
