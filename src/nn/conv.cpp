#include "kiln/nn/conv.hpp"

#include "core/fail.hpp"
#include "core/shape_math.hpp"

namespace kiln::detail {
namespace {

/// Checks the arguments common to plain and transposed convolutions, and returns the kernel's sizes.
Sizes check_layer(const std::string& layer, int rank, std::int64_t in_channels, std::int64_t out_channels,
                  const Sizes& kernel_size, const auto& options) {
  if (options.groups < 1 || in_channels % options.groups != 0 || out_channels % options.groups != 0) {
    fail("{}: cannot divide {} input and {} output channels into {} groups", layer, in_channels, out_channels,
         options.groups);
  }
  check_spec(layer, {{out_channels, in_channels}});
  per_axis(layer, "stride", options.stride, rank, 1);
  per_axis(layer, "dilation", options.dilation, rank, 1);
  return per_axis(layer, "kernel size", kernel_size, rank, 1);
}

}  // namespace

Shape conv_weight_shape(int rank, std::int64_t in_channels, std::int64_t out_channels,
                        const Sizes& kernel_size, const ConvOptions& options) {
  const std::string layer = fmt::format("Conv{}d", rank);
  const Sizes kernel = check_layer(layer, rank, in_channels, out_channels, kernel_size, options);
  if (options.padding.is_same() && options.stride.numel() != 1)
    fail("{}: same padding needs a stride of 1, got {}", layer, options.stride);
  per_axis(layer, "padding", options.padding.before(), rank, 0);
  per_axis(layer, "padding", options.padding.after(), rank, 0);
  return concat_shapes({out_channels, in_channels / options.groups}, kernel);
}

Shape conv_weight_shape(int rank, std::int64_t in_channels, std::int64_t out_channels,
                        const Sizes& kernel_size, const ConvTransposeOptions& options) {
  const std::string layer = fmt::format("ConvTranspose{}d", rank);
  const Sizes kernel = check_layer(layer, rank, in_channels, out_channels, kernel_size, options);
  per_axis(layer, "padding", options.padding, rank, 0);
  per_axis(layer, "output padding", options.output_padding, rank, 0);
  return concat_shapes({in_channels, out_channels / options.groups}, kernel);
}

AnyTensor pad_for_conv(const AnyTensor& x, const Shape& weight, const ConvOptions& options, PadMode mode) {
  const int rank = weight.rank() - 2;
  const Sizes dilation = per_axis("Conv", "dilation", options.dilation, rank, 1);
  const Sizes before = per_axis("Conv", "padding", options.padding.before(), rank, 0);
  const Sizes after = per_axis("Conv", "padding", options.padding.after(), rank, 0);
  std::vector<std::int64_t> amounts;
  for (int i = rank - 1; i >= 0; --i) {
    const std::int64_t lost = dilation[i] * (weight[i + 2] - 1);
    amounts.push_back(options.padding.is_same() ? lost / 2 : before[i]);
    amounts.push_back(options.padding.is_same() ? lost - lost / 2 : after[i]);
  }
  return pad(x, amounts, {mode});
}

}  // namespace kiln::detail
