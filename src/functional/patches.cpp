#include "kiln/functional/images.hpp"

#include <array>

#include "functions/windows/geometry.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// The windows of padded images [..., H, W], as [..., kernel elements, patches].
AnyTensor windows_of(std::string_view op, AnyTensor x, const Sizes& kernel_size,
                     const PatchOptions& options) {
  const Sizes kernel = per_axis(op, "kernel size", kernel_size, 2, 1);
  const Sizes dilation = per_axis(op, "dilation", options.dilation, 2, 1);
  const Sizes stride = per_axis(op, "stride", options.stride, 2, 1);
  const int first = x.rank() - 2;
  for (int i = 0; i < 2; ++i) {
    const std::int64_t span = (kernel[i] - 1) * dilation[i] + 1;
    if (span > x.shape()[first + i])
      fail("{}: a kernel that spans {} does not fit into {} padded elements", op, span, x.shape()[first + i]);
    x = slice(unfold(std::move(x), first + i, span, stride[i]), -1, {}, {}, dilation[i]);
  }
  return transposed(flatten(flatten(std::move(x), -2, -1), first, first + 1));
}

AnyTensor padded(std::string_view op, const AnyTensor& x, const Sizes& padding, std::int64_t sign) {
  const Sizes by = per_axis(op, "padding", padding, 2, 0);
  return pad(x, std::array{sign * by[1], sign * by[1], sign * by[0], sign * by[0]}, {});
}

}  // namespace

AnyTensor patches_of(const AnyTensor& x, const Sizes& kernel_size, const PatchOptions& options) {
  const int channels = is_unbatched("unfold", x, 2) ? 0 : 1;
  return flatten(windows_of("unfold", padded("unfold", x, options.padding, 1), kernel_size, options),
                 channels, channels + 1);
}

AnyTensor fold(const AnyTensor& columns, const Sizes& output_size, const Sizes& kernel_size,
               const PatchOptions& options) {
  const Shape canvas =
      padded("fold", full_like(columns, 0, per_axis("fold", "output size", output_size, 2, 1)),
             options.padding, 1)
          .shape();
  const AnyTensor places =
      windows_of("fold", reshape(iota(columns.executor(), canvas.numel()), canvas), kernel_size, options);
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
