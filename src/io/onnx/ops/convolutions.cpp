#include <algorithm>

#include "core/arithmetic.hpp"
#include "functions/windows/geometry.hpp"
#include "io/onnx/ops/common.hpp"
#include "io/onnx/ops/windows.hpp"
#include "kiln/tensor/creation.hpp"

namespace kiln::detail::onnx {
namespace {

Sizes kernel_of(const AnyTensor& weight) {
  if (weight.rank() < 3) fail("expected a weight with spatial axes, got {}", weight.shape());
  return sub_shape(weight.shape(), 2, weight.rank());
}

Results convolution(Call& call) {
  AnyTensor x = call[0];
  AnyTensor weight = call[1];
  AnyTensor bias = call.optional(2);
  cast_alike(x, weight, bias);
  return convolve(call, std::move(x), std::move(weight), std::move(bias));
}

Results transposed_convolution(Call& call) {
  AnyTensor x = call[0];
  AnyTensor weight = call[1];
  AnyTensor bias = call.optional(2);
  cast_alike(x, weight, bias);
  Sliding window(call, x.shape(), kernel_of(weight));
  const Integers extra = each_of(call, "output_padding", window.rank, 0);
  const Shape wanted = call.integers("output_shape");
  ConvTransposeOptions options{window.stride, window.before, window.before, call.integer("group", 1),
                               window.dilation};
  for (int i = 0; i < window.rank; ++i) {
    const std::int64_t input = x.shape()[i + 2];
    const std::int64_t whole = (input - 1) * window.stride[i] + extra[i] + window.extent(i);
    if (wanted.rank() > 0 || window.automatic.starts_with("SAME"))
      window.set_total_padding(
          i, whole - (wanted.rank() > 0 ? wanted[i - window.rank] : input * window.stride[i]));
    // PyTorch's options give back less than a stride at the end. Any other result is cut from the whole one.
    const std::int64_t given_back = window.before[i] - window.after[i] + extra[i];
    const bool fits = window.before[i] >= 0 && given_back >= 0 && given_back < window.stride[i];
    options.padding[i] = fits ? window.before[i] : 0;
    options.output_padding[i] = fits ? given_back : 0;
    window.before[i] = fits ? 0 : window.before[i];
    window.after[i] = fits ? 0 : window.after[i] - extra[i];
  }
  AnyTensor y = conv_transpose(window.rank, std::move(x), std::move(weight), {}, options);
  for (int i = 0; i < window.rank; ++i)
    y = pad_axis(std::move(y), i + 2, -window.before[i], -window.after[i]);
  return bias.defined() ? y + along_axis(at_least_1d(bias), 1, y.rank()) : y;
}

Results causal_convolution(Call& call) {
  AnyTensor x = call[0];
  AnyTensor weight = call[1];
  AnyTensor bias = call.optional(2);
  AnyTensor past = call.optional(3);
  cast_alike(x, weight, bias, past);
  const std::int64_t dilation = std::clamp<std::int64_t>(call.integer("dilation", 1), 0, 1 << 30);
  const std::int64_t history = (weight.shape()[2] - 1) * dilation;
  AnyTensors parts{past, x};
  const AnyTensor joined = past.defined() ? cat(parts, 2) : pad_axis(x, 2, history, 0);
  const AnyTensor state = narrow(joined, 2, x.shape()[2], history);
  if (x.shape()[2] == 0) return {x, state};
  const AnyTensor y = conv(1, joined, weight, bias, {.dilation = dilation, .groups = x.shape()[1]});
  return {call.choice("activation", {"none", "silu", "swish"}) == "none" ? y : map(Fn::silu, y), state};
}

/// The transposed convolution of each channel's columns with an identity.
Results columns_to_image(Call& call) {
  const Shape& columns = call.shape(0);
  const Shape image = concat_shapes({columns[0], 1}, call.integers(1));
  const Sliding window(call, image, call.integers(2));
  const std::int64_t taps = window.size.numel();
  const Shape filters = concat_shapes({taps, 1}, window.size);
  const ops::Window geometry =
      conv_window("Col2Im", image, filters,
                  {window.stride, Padding::uneven(window.before, window.after), window.dilation});
  Shape positions{columns[0] * (columns[1] / taps), taps};
  for (int i = 0; i < window.rank; ++i) positions.push_back(geometry.axes[i].output);
  const AnyTensor identity = reshape(eye(call.executor(), taps, taps, call.dtype(0)), filters);
  return reshape(run(ops::ConvDataGrad{{geometry}}, reshape(call[0], positions), identity),
                 with_size(image, 1, columns[1] / taps));
}

/// Samples each tap at its offset, and sums the taps in a convolution of size 1.
Results deformable_convolution(Call& call) {
  AnyTensor x = call[0];
  AnyTensor weight = call[1];
  const Sliding window(call, x.shape(), kernel_of(weight));
  const Shape& of_offsets = call.shape(2);
  if (window.rank != 2 || of_offsets.rank() != 4)
    fail("expected images, got {} and offsets {}", x.shape(), of_offsets);
  const std::int64_t groups = x.shape()[0] * call.integer("offset_group", 1);
  const Shape taps{groups, window.size[0], window.size[1], of_offsets[2], of_offsets[3]};
  const AnyTensor offsets = reshape(widen(call[2]), insert_axis(taps, 3, 2));
  AnyTensors grid;
  for (const int i : {1, 0}) {
    const AnyTensor own = select(offsets, 3, i);
    const AnyTensor position = own + (positions_along(own, 3 + i) * window.stride[i] +
                                      positions_along(own, 1 + i) * window.dilation[i] - window.before[i]);
    grid.push_back((position * 2 + 1) / x.shape()[2 + i] - 1);
  }
  const Shape samples{groups, taps[1] * taps[2], taps[3] * taps[4]};
  AnyTensor columns = grid_sample(reshape(widen(x), {groups, -1, x.shape()[2], x.shape()[3]}),
                                  reshape(stack(grid, -1), concat_shapes(samples, 2)), {});
  if (call.has(4)) columns = columns * reshape(call[4], insert_axis(samples, 1, 1));
  columns = reshape(like(x, columns), {x.shape()[0], -1, taps[3], taps[4]});
  AnyTensor bias = call.optional(3);
  cast_alike(columns, weight, bias);
  return conv(2, columns, reshape(weight, {weight.shape()[0], -1, 1, 1}), bias,
              {.groups = call.integer("group", 1)});
}

constexpr Operator table[] = {
    {"Conv", convolution},
    {"ConvTranspose", transposed_convolution},
    {"CausalConvWithState", causal_convolution},
    {"Col2Im", columns_to_image},
    {"DeformConv", deformable_convolution},
};

}  // namespace

Sliding::Sliding(const Call& call, const Shape& input, const Sizes& kernel)
    : automatic(call.choice("auto_pad", {"NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"})),
      rank(kernel.rank()),
      size(kernel),
      stride(each_of(call, "strides", rank, 1)),
      dilation(each_of(call, "dilations", rank, 1)) {
  if (rank < 1 || rank > 3 || input.rank() != rank + 2)
    fail("expected an input [N, C, ...] with the 1 to 3 spatial axes of the kernel {}, got {}", kernel,
         input);
  const Integers pads = each_of(call, "pads", 2 * rank, 0);
  for (int i = 0; i < rank; ++i) {
    if (std::min({size[i], stride[i], dilation[i]}) < 1 || size[i] > 1 << 30)
      fail("expected a positive kernel, strides and dilations, got {}, {} and {}", size, stride, dilation);
    before.push_back(automatic == "VALID" ? 0 : pads[i]);
    after.push_back(automatic == "VALID" ? 0 : pads[rank + i]);
    if (!automatic.starts_with("SAME")) continue;
    const std::int64_t covered = (ceil_div(input[i + 2], stride[i]) - 1) * stride[i] + extent(i);
    set_total_padding(i, std::max<std::int64_t>(covered - input[i + 2], 0));
  }
}

void Sliding::set_total_padding(int axis, std::int64_t total) {
  // Only a transposed convolution has a negative total, which lengthens its result at the end.
  before[axis] = total < 0 ? 0 : automatic == "SAME_UPPER" ? total / 2 : total - total / 2;
  after[axis] = total - before[axis];
}

AnyTensor convolve(const Call& call, AnyTensor x, AnyTensor weight, AnyTensor bias) {
  const Sliding window(call, x.shape(), kernel_of(weight));
  return conv(window.rank, std::move(x), std::move(weight), std::move(bias),
              {window.stride, Padding::uneven(window.before, window.after), window.dilation,
               call.integer("group", 1)});
}

std::span<const Operator> convolutions_ops() { return table; }

}  // namespace kiln::detail::onnx
