#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "core/shape_math.hpp"
#include "kiln/ops/functions.hpp"

namespace kiln::detail {

/// Casts `index` to i64. Throws unless it is i64 or i32.
AnyTensor as_index(std::string_view op, AnyTensor index);

inline AnyTensor at_least_1d(AnyTensor x) {
  return x.rank() == 0 ? reshape(std::move(x), {1}) : std::move(x);
}

inline AnyTensor iota(Executor& executor, std::int64_t count) { return arange(executor, 0, count, 1, {}); }

/// The position of each of x's elements along `axis`, with size 1 on the other axes.
inline AnyTensor positions_along(const AnyTensor& x, int axis) {
  const std::int64_t count = x.shape()[axis];
  return reshape(iota(x.executor(), count), line_shape(x.rank(), axis, count));
}

/// The i64 `positions`, in row-major order, as the index of a gather or a scatter along `axis` of `shape`.
inline AnyTensor spread_index(AnyTensor positions, const Shape& shape, int axis) {
  const std::int64_t count = positions.shape().numel();
  return expand(reshape(std::move(positions), line_shape(shape.rank(), axis, count)),
                with_size(shape, axis, count));
}

/// Gathers the same `positions` from every line of x along the op's axis.
inline AnyTensor gather_lines(const ops::Gather& op, AnyTensor x, AnyTensor positions) {
  AnyTensor index = spread_index(std::move(positions), x.shape(), op.axis);
  return run(op, std::move(x), std::move(index));
}

/// A device-side assertion: a rank-0 i64 zero whose computation fails unless all of `condition` holds. The
/// failure is reported like a bad index, as "op: complaint"; both must be string literals.
AnyTensor zero_if_all(AnyTensor condition, std::string_view op, std::string_view complaint);

/// The only element of an i64 tensor, for a size that depends on the data. Waits for the device.
std::int64_t read_size(const AnyTensor& x);

}  // namespace kiln::detail
