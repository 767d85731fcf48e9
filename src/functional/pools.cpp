#include "kiln/functional/images.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <vector>

#include "functions/windows/geometry.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/composite/primitive.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// The row-major positions in the image of each window's elements. A short window repeats its last element.
AnyTensor members_of_windows(Executor& executor, const Shape& image, const Sizes& sizes,
                             const Sizes& widths) {
  std::vector<std::int64_t> places{0};
  std::size_t members = 1;
  for (int i = 0; i < image.rank(); ++i) {
    std::vector<std::int64_t> longer = host_vector<std::int64_t>(places.size() * sizes[i] * widths[i]);
    auto next = longer.begin();
    for (std::size_t first = 0; first < places.size(); first += members) {
      for (std::int64_t window = 0; window < sizes[i]; ++window) {
        const std::int64_t start = window * image[i] / sizes[i];
        const std::int64_t last = ((window + 1) * image[i] - 1) / sizes[i];
        for (const std::int64_t place : std::span(places).subspan(first, members)) {
          for (std::int64_t j = 0; j < widths[i]; ++j) *next++ = place * image[i] + std::min(start + j, last);
        }
      }
    }
    places = std::move(longer);
    members *= widths[i];
  }
  return upload(executor, {{sizes.numel(), widths.numel()}, DType::i64}, DType::i64,
                std::as_bytes(std::span(places)));
}

/// Spreads the windows side by side, so that a plain pool takes them.
AnyTensor maxima_of_spread_windows(const AnyTensor& pixels, AnyTensor members) {
  while (members.rank() > 2) members = select(std::move(members), 0, 0);
  const AnyTensor places = flatten(members, 0, -1);
  const AnyTensor lines = reshape(pixels, {-1, pixels.shape()[-2], pixels.shape()[-1]});
  const AnyTensor chosen =
      max_pool_with_indices(1, index_select(lines, 2, places), {members.shape()[1]}, {}).indices;
  return reshape(gather_lines({0, "adaptive_max_pool"}, places, chosen),
                 with_size(pixels.shape(), -1, members.shape()[0]));
}

constexpr PrimitiveRules window_maxima{
    .name = "window_maxima",
    .results =
        [](const ops::Primitive&, Specs inputs) {
          return ResultSpecs{{with_size(inputs[0]->shape, -1, inputs[1]->shape[-2]), DType::i64}};
        },
    .compute =
        [](const ops::Primitive&, AnyTensors& inputs) {
          return AnyTensors::of(maxima_of_spread_windows(inputs[0], inputs[1]));
        },
    .known = KnownPrimitive::window_maxima,
    .fuses = true};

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
  if (shape.numel() == 0) {
    return {reshape(slice(pixels, first, 0, std::min<std::int64_t>(sizes.numel(), 1), 1), shape),
            full(x.executor(), {shape, DType::i64}, 0)};
  }
  const AnyTensor members = members_of_windows(x.executor(), image, sizes, widths);
  const AnyTensor indices =
      is_floating(x.dtype()) && image.numel() <= std::numeric_limits<std::int32_t>::max()
          ? run_primitive(
                {&window_maxima},
                {stop_gradient(pixels),
                 expand(members, concat_shapes(sub_shape(batch, 0, first - 1), members.shape()))})[0]
          : maxima_of_spread_windows(stop_gradient(pixels), members);
  // The maxima are gathered again, so that their gradient skips the windows.
  return {reshape(run(ops::Gather{first, op}, pixels, indices), shape), reshape(indices, shape)};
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
