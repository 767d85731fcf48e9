#include "kiln/functional/images.hpp"

#include <algorithm>
#include <array>

#include "functions/windows/geometry.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// Pools the last axis first, so that a tie goes to the first element in row-major order.
Picked pool_each_axis(int rank, Picked pooled, const Sizes& output_size) {
  auto& [x, places] = pooled;
  const std::string_view op =
      std::array{"adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d"}[rank - 1];
  const int first = is_unbatched(op, x, rank) ? 1 : 2;
  const Sizes sizes = per_axis(op, "output size", output_size, rank, -1);
  for (int axis = x.rank() - 1; axis >= first; --axis) {
    const std::int64_t inputs = x.shape()[axis];
    const std::int64_t outputs = sizes[axis - first];
    if (inputs == 0) fail("{}: expected samples that are not empty, got the shape {}", op, x.shape());
    if (outputs == -1) continue;
    const std::int64_t divisor = std::max<std::int64_t>(outputs, 1);
    const std::int64_t width = std::min(inputs, inputs / divisor + (inputs % divisor == 0 ? 0 : 2));
    const AnyTensor window = unsqueeze(iota(x.executor(), outputs), 1);
    const AnyTensor last = map(Fn::floor_divide, (window + 1) * inputs - 1, divisor);
    // A short window repeats its last element.
    const AnyTensor members =
        minimum(map(Fn::floor_divide, window * inputs, divisor) + iota(x.executor(), width), last);
    const auto windows_of = [&](const AnyTensor& t) {
      return unflatten(index_select(t, axis, flatten(members, 0, 1)), axis, {outputs, width});
    };
    const Picked best = extreme(windows_of(x), axis + 1, true, true);
    x = squeeze(best.values, axis + 1);
    if (places.defined()) places = squeeze(gather(windows_of(places), axis + 1, best.indices), axis + 1);
  }
  return pooled;
}

}  // namespace

AnyTensor adaptive_max_pool(int rank, const AnyTensor& x, const Sizes& output_size) {
  return pool_each_axis(rank, {x, {}}, output_size).values;
}

Picked adaptive_max_pool_with_indices(int rank, const AnyTensor& x, const Sizes& output_size) {
  const Shape image = sub_shape(x.shape(), std::max(0, x.rank() - rank), x.rank());
  return pool_each_axis(rank, {x, expand(reshape(iota(x.executor(), image.numel()), image), x.shape())},
                        output_size);
}

AnyTensor max_unpool(int rank, const AnyTensor& x, const AnyTensor& indices, const Sizes& output_size) {
  const std::string_view op = std::array{"max_unpool1d", "max_unpool2d", "max_unpool3d"}[rank - 1];
  const int first = is_unbatched(op, x, rank) ? 1 : 2;
  if (indices.shape() != x.shape())
    fail("{}: expected indices of shape {}, got {}", op, x.shape(), indices.shape());
  const Sizes image = per_axis(op, "output size", output_size, rank, 1);
  const AnyTensor zeros = full_like(x, 0, concat_shapes(sub_shape(x.shape(), 0, first), image.numel()));
  return unflatten(scatter(zeros, -1, flatten(indices, first, -1), flatten(x, first, -1)), -1, image);
}

}  // namespace kiln::detail
