#include "kiln/functional/images.hpp"

#include <algorithm>
#include <array>

#include "functions/windows/geometry.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// Spreads windows that overlap or differ in width side by side, so that a plain pool takes them.
Picked pool_adaptively(int rank, AnyTensor x, const Sizes& output_size, bool with_indices) {
  const std::string_view op =
      std::array{"adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d"}[rank - 1];
  const int first = is_unbatched(op, x, rank) ? 1 : 2;
  const Shape image = sub_shape(x.shape(), first, x.rank());
  if (image.numel() == 0) fail("{}: expected samples that are not empty, got the shape {}", op, x.shape());
  Sizes sizes = per_axis(op, "output size", output_size, rank, -1);
  Sizes widths;
  bool is_tiled = true;
  AnyTensor places = full(x.executor(), {{}, DType::i64}, 0);
  for (int i = 0; i < rank; ++i) {
    const std::int64_t inputs = image[i];
    if (sizes[i] == -1) sizes[i] = inputs;
    const std::int64_t divisor = std::max<std::int64_t>(sizes[i], 1);
    widths.push_back(std::min(inputs, inputs / divisor + (inputs % divisor == 0 ? 0 : 2)));
    is_tiled = is_tiled && widths[i] * sizes[i] == inputs && inputs % divisor == 0;
    const AnyTensor window = unsqueeze(iota(x.executor(), sizes[i]), 1);
    const AnyTensor last = map(Fn::floor_divide, (window + 1) * inputs - 1, divisor);
    // A short window repeats its last element.
    const AnyTensor members =
        minimum(map(Fn::floor_divide, window * inputs, divisor) + iota(x.executor(), widths[i]), last);
    places = unsqueeze(places * inputs, -1) + flatten(members, 0, 1);
  }
  const Shape batch = sub_shape(x.shape(), 0, first);
  if (!is_tiled)
    x = reshape(index_select(flatten(x, first, -1), first, flatten(places, 0, -1)),
                concat_shapes(batch, places.shape()));
  if (sizes.numel() == 0) {
    x = reshape(x, concat_shapes(batch, sizes));
    return {x, full(x.executor(), {x.shape(), DType::i64}, 0)};
  }
  if (!with_indices) return {max_pool(rank, x, widths, {}), {}};
  const auto [values, indices] = max_pool_with_indices(rank, x, widths, {});
  return {values, reshape(gather_lines({0, op}, flatten(places, 0, -1), indices), indices.shape())};
}

}  // namespace

AnyTensor adaptive_max_pool(int rank, const AnyTensor& x, const Sizes& output_size) {
  return pool_adaptively(rank, x, output_size, false).values;
}

Picked adaptive_max_pool_with_indices(int rank, const AnyTensor& x, const Sizes& output_size) {
  return pool_adaptively(rank, x, output_size, true);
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
