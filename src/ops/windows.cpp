#include <algorithm>
#include <array>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// Keeps every product of two window parameters within 64 bits.
constexpr std::int64_t largest_parameter = std::int64_t{1} << 30;

std::int64_t extent(const ops::WindowAxis& axis) { return (axis.size - 1) * axis.dilation + 1; }

/// A window without its padding and output sizes.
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

/// Whether `x` is one sample without a batch axis.
bool is_unbatched(std::string_view op, const AnyTensor& x, int rank) {
  if (x.rank() != rank + 1 && x.rank() != rank + 2) {
    fail("{}: expected an input with {} or {} axes, got {}", op, rank + 1, rank + 2, x.shape());
  }
  return x.rank() == rank + 1;
}

void check_conv(std::string_view op, const AnyTensor& x, const AnyTensor& weight, const AnyTensor& bias,
                std::int64_t groups) {
  const Shape& filters = weight.shape();
  if (filters.rank() != x.rank()) fail("{}: expected a weight with {} axes, got {}", op, x.rank(), filters);
  if (groups < 1 || filters[0] % groups != 0) {
    fail("{}: cannot divide the {} output channels into {} groups", op, filters[0], groups);
  }
  if (x.shape()[1] % groups != 0 || x.shape()[1] / groups != filters[1]) {
    fail("{}: a weight of shape {} in {} group(s) needs {} input channels in each, got an input of shape {}",
         op, filters, groups, filters[1], x.shape());
  }
  if (!is_floating(x.dtype()) || x.dtype() != weight.dtype()) {
    fail("{}: expected an input and a weight of one floating dtype, got {} and {}", op, x.dtype(),
         weight.dtype());
  }
  if (bias.defined() && bias.spec() != TensorSpec{filters[0], x.dtype()}) {
    fail("{}: expected a {} bias of shape [{}], got a {} one of shape {}", op, x.dtype(), filters[0],
         bias.dtype(), bias.shape());
  }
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

AnyTensor conv(int rank, AnyTensor x, AnyTensor weight, AnyTensor bias, const ConvOptions& options) {
  const std::string_view op = std::array{"conv1d", "conv2d", "conv3d"}[rank - 1];
  if (is_unbatched(op, x, rank)) {
    return squeeze(conv(rank, unsqueeze(std::move(x), 0), std::move(weight), std::move(bias), options), 0);
  }
  check_conv(op, x, weight, bias, options.groups);
  const ops::Conv descriptor{conv_window(op, x.shape(), weight.shape(), options), options.groups};
  AnyTensor result = run(descriptor, std::move(x), std::move(weight));
  if (!bias.defined()) return result;

  Shape per_channel = bias.shape();
  for (int axis = 0; axis < rank; ++axis) per_channel.push_back(1);
  return std::move(result) + reshape(std::move(bias), per_channel);
}

AnyTensor max_pool(int rank, AnyTensor x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  const std::string_view op = std::array{"max_pool1d", "max_pool2d", "max_pool3d"}[rank - 1];
  if (is_unbatched(op, x, rank))
    return squeeze(max_pool(rank, unsqueeze(std::move(x), 0), kernel_size, options), 0);
  if (x.dtype() == DType::boolean) fail("{}: not defined for bool tensors", op);
  const ops::MaxPool descriptor{pool_window(op, x.shape(), kernel_size, options)};
  return run(descriptor, std::move(x));
}

}  // namespace kiln::detail
