#include "kiln/functional/images.hpp"

#include <array>

#include "functions/windows/geometry.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// The row-major positions that the windows of padded images [..., H, W] read, as [kernel elements, patches].
AnyTensor places_in(std::string_view op, const AnyTensor& images, const Sizes& kernel_size,
                    const PatchOptions& options) {
  const Sizes kernel = per_axis(op, "kernel size", kernel_size, 2, 1);
  const Sizes dilation = per_axis(op, "dilation", options.dilation, 2, 1);
  const Sizes stride = per_axis(op, "stride", options.stride, 2, 1);
  const auto along = [&](int i) {
    const std::int64_t size = images.shape()[i - 2];
    const std::int64_t span = (kernel[i] - 1) * dilation[i] + 1;
    if (span > size) fail("{}: a kernel that spans {} does not fit into {} padded elements", op, span, size);
    const auto steps = [&](int axis, std::int64_t count, std::int64_t step) {
      return reshape(iota(images.executor(), count) * step, line_shape(4, axis, count));
    };
    return steps(i, kernel[i], dilation[i]) + steps(i + 2, (size - span) / stride[i] + 1, stride[i]);
  };
  const AnyTensor rows = along(0);
  return flatten(flatten(rows * images.shape()[-1] + along(1), 2, 3), 0, 1);
}

AnyTensor padded(std::string_view op, const AnyTensor& x, const Sizes& padding, std::int64_t sign) {
  const Sizes by = per_axis(op, "padding", padding, 2, 0);
  return pad(x, std::array{sign * by[1], sign * by[1], sign * by[0], sign * by[0]}, {});
}

}  // namespace

AnyTensor patches_of(const AnyTensor& x, const Sizes& kernel_size, const PatchOptions& options) {
  const int channels = is_unbatched("unfold", x, 2) ? 0 : 1;
  const AnyTensor images = padded("unfold", x, options.padding, 1);
  const AnyTensor places = places_in("unfold", images, kernel_size, options);
  const AnyTensor read = gather_lines({channels + 1, "unfold"}, flatten(images, -2, -1), places);
  return flatten(unflatten(read, -1, places.shape()), channels, channels + 1);
}

AnyTensor fold(const AnyTensor& columns, const Sizes& output_size, const Sizes& kernel_size,
               const PatchOptions& options) {
  const AnyTensor image = padded(
      "fold", full_like(columns, 0, per_axis("fold", "output size", output_size, 2, 1)), options.padding, 1);
  const Shape canvas = image.shape();
  const AnyTensor places = places_in("fold", image, kernel_size, options);
  const std::int64_t taps = places.shape()[0];
  if ((columns.rank() != 2 && columns.rank() != 3) || columns.shape()[-2] % taps != 0 ||
      columns.shape()[-1] != places.shape()[1])
    fail("fold: expected columns [N, C * {}, {}], got {}", taps, places.shape()[1], columns.shape());
  const AnyTensor lines = flatten(unflatten(columns, -2, {columns.shape()[-2] / taps, taps}), -2, -1);
  const AnyTensor sums = index_add(full_like(lines, 0, with_size(lines.shape(), -1, canvas.numel())), -1,
                                   flatten(places, 0, 1), lines, 1);
  return padded("fold", unflatten(sums, -1, canvas), options.padding, -1);
}

}  // namespace kiln::detail
