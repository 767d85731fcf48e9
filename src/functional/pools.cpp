#include "kiln/functional/images.hpp"

#include <algorithm>
#include <array>
#include <numeric>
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
Picked pool_adaptively(int rank, const AnyTensor& x, const Sizes& output_size, bool with_indices) {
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
    // The widest window starts latest within a pixel.
    widths.push_back(image[i] / divisor + (image[i] % divisor == 0                            ? 0
                                           : image[i] % divisor > std::gcd(image[i], divisor) ? 2
                                                                                              : 1));
    spread.push_back(sizes[i] * widths[i]);
    is_tiled = is_tiled && sizes[i] > 0 && image[i] % divisor == 0;
  }
  const Shape batch = sub_shape(x.shape(), 0, first);
  if (is_tiled)
    return with_indices ? max_pool_with_indices(rank, x, widths, {})
                        : Picked{max_pool(rank, x, widths, {}), {}};
  check_spec(op, {concat_shapes(batch, spread), DType::i64});
  const Shape shape = concat_shapes(batch, sizes);
  const AnyTensor pixels = flatten(x, first, -1);
  if (sizes.numel() == 0)
    return {reshape(slice(pixels, first, 0, 0, 1), shape), full(x.executor(), {shape, DType::i64}, 0)};
  const AnyTensor places = members_of_windows(x.executor(), image, sizes, widths);
  const AnyTensor windows =
      reshape(index_select(stop_gradient(pixels), first, places), concat_shapes(batch, spread));
  // The maxima are gathered again, so that their gradient skips the windows.
  const AnyTensor indices =
      gather_lines({0, op}, places, max_pool_with_indices(rank, windows, widths, {}).indices);
  const Shape lines = concat_shapes(batch, sizes.numel());
  return {reshape(run(ops::Gather{first, op}, pixels, reshape(indices, lines)), shape),
          reshape(indices, shape)};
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
