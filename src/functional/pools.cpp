#include "kiln/functional/images.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "functions/windows/geometry.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// The row-major positions in the image of its windows' elements, when the windows lie side by side. A short
/// window repeats its last element.
AnyTensor members_of_windows(Executor& executor, const Shape& image, const Sizes& sizes,
                             const Sizes& widths) {
  std::vector<std::int64_t> places{0};
  for (int i = 0; i < image.rank(); ++i) {
    std::vector<std::int64_t> members = host_vector<std::int64_t>(sizes[i] * widths[i]);
    for (std::int64_t j = 0; j < std::ssize(members); ++j) {
      const std::int64_t window = j / widths[i];
      members[j] =
          std::min(window * image[i] / sizes[i] + j % widths[i], ((window + 1) * image[i] - 1) / sizes[i]);
    }
    std::vector<std::int64_t> longer = host_vector<std::int64_t>(places.size() * members.size());
    for (auto next = longer.begin(); const std::int64_t place : places)
      next = std::ranges::transform(members, next, [&](std::int64_t member) {
               return place * image[i] + member;
             }).out;
    places = std::move(longer);
  }
  return upload(executor, {{std::ssize(places)}, DType::i64}, DType::i64, std::as_bytes(std::span(places)));
}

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
  Shape spread;
  for (int i = 0; i < rank; ++i) {
    if (sizes[i] == -1) sizes[i] = image[i];
    const std::int64_t divisor = std::max<std::int64_t>(sizes[i], 1);
    widths.push_back(std::min(image[i], image[i] / divisor + (image[i] % divisor == 0 ? 0 : 2)));
    spread.push_back(sizes[i] * widths[i]);
    is_tiled = is_tiled && sizes[i] > 0 && image[i] % divisor == 0;
  }
  const Shape batch = sub_shape(x.shape(), 0, first);
  AnyTensor places;
  if (!is_tiled) {
    check_spec(op, {concat_shapes(batch, spread), DType::i64});
    places = members_of_windows(x.executor(), image, sizes, widths);
    x = reshape(index_select(flatten(x, first, -1), first, places), concat_shapes(batch, spread));
  }
  if (sizes.numel() == 0) {
    x = reshape(x, concat_shapes(batch, sizes));
    return {x, full(x.executor(), {x.shape(), DType::i64}, 0)};
  }
  if (!with_indices) return {max_pool(rank, x, widths, {}), {}};
  const auto [values, indices] = max_pool_with_indices(rank, x, widths, {});
  return {values, is_tiled ? indices : reshape(gather_lines({0, op}, places, indices), indices.shape())};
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
