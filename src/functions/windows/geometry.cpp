#include "functions/windows/geometry.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// Keeps every product of two window parameters within 64 bits.
constexpr std::int64_t largest_parameter = std::int64_t{1} << 30;

/// How far the window can move along a padded axis.
std::int64_t travel(std::string_view op, const ops::WindowAxis& axis, std::int64_t after,
                    std::int64_t overhang) {
  const std::int64_t padded = axis.input + axis.padding + after;
  if (axis.input == 0 || padded + overhang < extent(axis)) {
    fail("{}: a window that spans {} does not fit an axis of size {}, or {} with padding", op, extent(axis),
         axis.input, padded);
  }
  return padded + overhang - extent(axis);
}

}  // namespace

Sizes per_axis(std::string_view op, std::string_view option, const Sizes& sizes, int rank,
               std::int64_t least) {
  if (sizes.rank() != 1 && sizes.rank() != rank) {
    fail("{}: expected one {} or one for each of {} axes, got {}", op, option, rank, sizes);
  }
  Sizes result;
  for (int axis = 0; axis < rank; ++axis) {
    result.push_back(sizes[sizes.rank() == 1 ? 0 : axis]);
    if (result[axis] < least || result[axis] > largest_parameter) {
      fail("{}: expected a {} from {} to 2^30, got {}", op, option, least, sizes);
    }
  }
  return result;
}

bool is_unbatched(std::string_view op, const AnyTensor& x, int rank) {
  if (x.rank() != rank + 1 && x.rank() != rank + 2) {
    fail("{}: expected an input with {} or {} axes, got {}", op, rank + 1, rank + 2, x.shape());
  }
  return x.rank() == rank + 1;
}

ops::Window slide(std::string_view op, const Shape& input, const Sizes& size, const Sizes& stride,
                  const Sizes& dilation) {
  ops::Window window{.rank = input.rank() - 2};
  const Sizes sizes = per_axis(op, "kernel size", size, window.rank, 1);
  const Sizes strides = per_axis(op, "stride", stride, window.rank, 1);
  const Sizes dilations = per_axis(op, "dilation", dilation, window.rank, 1);
  for (int axis = 0; axis < window.rank; ++axis) {
    window.axes[axis] = {
        .input = input[axis + 2], .size = sizes[axis], .stride = strides[axis], .dilation = dilations[axis]};
  }
  return window;
}

ops::Window conv_window(std::string_view op, const Shape& input, const Shape& weight,
                        const ConvOptions& options) {
  ops::Window window =
      slide(op, input, sub_shape(weight, 2, weight.rank()), options.stride, options.dilation);
  const Sizes before = per_axis(op, "padding", options.padding.before(), window.rank, 0);
  const Sizes after = per_axis(op, "padding", options.padding.after(), window.rank, 0);
  for (int i = 0; i < window.rank; ++i) {
    ops::WindowAxis& axis = window.axes[i];
    const bool same = options.padding.is_same();
    if (same && axis.stride != 1) fail("{}: same padding needs a stride of 1, got {}", op, options.stride);
    axis.padding = same ? (extent(axis) - 1) / 2 : before[i];
    axis.output = travel(op, axis, same ? extent(axis) / 2 : after[i], 0) / axis.stride + 1;
  }
  return window;
}

ops::Window pool_window(std::string_view op, const Shape& input, const Sizes& size,
                        const MaxPoolOptions& options) {
  ops::Window window =
      slide(op, input, size, options.stride.rank() == 0 ? size : options.stride, options.dilation);
  const Sizes padding = per_axis(op, "padding", options.padding, window.rank, 0);
  const Sizes sizes = per_axis(op, "kernel size", size, window.rank, 1);
  check_spec(op, {sizes, DType::u8});
  if (sizes.numel() > largest_parameter) fail("{}: a window of {} has more than 2^30 positions", op, sizes);
  for (int i = 0; i < window.rank; ++i) {
    ops::WindowAxis& axis = window.axes[i];
    axis.padding = padding[i];
    if (axis.padding > axis.size / 2)
      fail("{}: padding {} exceeds half the kernel size {}", op, options.padding, size);
    axis.output = travel(op, axis, axis.padding, options.ceil_mode ? axis.stride - 1 : 0) / axis.stride + 1;
    // The last window must start inside the input or its leading padding.
    axis.output = std::min(axis.output, ceil_div(axis.input + axis.padding, axis.stride));
  }
  return window;
}

AnyTensor positions_of_taps(const ops::Window& window, const AnyTensor& taps) {
  Executor& executor = taps.executor();
  AnyTensor rest = cast(taps, DType::i64);
  AnyTensor position = full(executor, {{}, DType::i64}, 0);
  AnyTensor is_inside = full(executor, {{}, DType::boolean}, true);
  std::int64_t stride = 1;
  for (int i = window.rank - 1; i >= 0; --i) {
    const ops::WindowAxis& axis = window.axes[i];
    const AnyTensor outer = map(Fn::index_div, rest, axis.size);
    const AnyTensor coordinate = positions_along(taps, i + 2) * axis.stride - axis.padding +
                                 (rest - outer * axis.size) * axis.dilation;
    is_inside = where(map(Fn::ge, coordinate, 0),
                      where(map(Fn::lt, coordinate, axis.input), is_inside, false), false);
    position = position + coordinate * stride;
    stride *= axis.input;
    rest = outer;
  }
  return where(is_inside, position, -1);
}

}  // namespace kiln::detail
