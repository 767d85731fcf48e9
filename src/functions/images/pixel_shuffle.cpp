#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/functions.hpp"
#include "kiln/ops/nn_functions.hpp"

namespace kiln::detail {
namespace {

/// The sizes before [C, H, W].
Shape batch_of(std::string_view op, const Shape& shape, std::int64_t factor) {
  if (shape.rank() < 3) fail("{}: expected an input [..., C, H, W], got {}", op, shape);
  if (factor < 1 || factor > 1 << 30) fail("{}: expected a factor from 1 to 2^30, got {}", op, factor);
  return sub_shape(shape, 0, shape.rank() - 3);
}

}  // namespace

AnyTensor pixel_shuffle(AnyTensor x, std::int64_t factor) {
  const Shape shape = x.shape();
  const Shape batch = batch_of("pixel_shuffle", shape, factor);
  if (shape[-3] % (factor * factor) != 0)
    fail("pixel_shuffle: cannot divide {} channels by the square of {}", shape[-3], factor);
  const std::int64_t channels = shape[-3] / (factor * factor);
  x = permute(reshape(std::move(x), {batch.numel(), channels, factor, factor, shape[-2], shape[-1]}),
              {0, 1, 4, 2, 5, 3});
  return reshape(std::move(x), concat_shapes(batch, {channels, shape[-2] * factor, shape[-1] * factor}));
}

AnyTensor pixel_unshuffle(AnyTensor x, std::int64_t factor) {
  const Shape shape = x.shape();
  const Shape batch = batch_of("pixel_unshuffle", shape, factor);
  if (shape[-2] % factor != 0 || shape[-1] % factor != 0)
    fail("pixel_unshuffle: cannot divide the height and the width of {} by {}", shape, factor);
  const std::int64_t height = shape[-2] / factor;
  const std::int64_t width = shape[-1] / factor;
  x = permute(reshape(std::move(x), {batch.numel(), shape[-3], height, factor, width, factor}),
              {0, 1, 3, 5, 2, 4});
  return reshape(std::move(x), concat_shapes(batch, {shape[-3] * factor * factor, height, width}));
}

}  // namespace kiln::detail
