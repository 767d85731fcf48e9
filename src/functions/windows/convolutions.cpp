#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "functions/windows/geometry.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// The checks that convolution and its transpose share. `first` names the weight's axis 0 in errors.
void check_weight(std::string_view op, std::string_view first, const AnyTensor& x, const AnyTensor& weight,
                  std::int64_t groups) {
  const Shape& filters = weight.shape();
  if (filters.rank() != x.rank()) fail("{}: expected a weight with {} axes, got {}", op, x.rank(), filters);
  if (groups < 1 || groups > 1 << 30 || filters[0] % groups != 0) {
    fail("{}: cannot divide the {} {} channels into {} groups", op, filters[0], first, groups);
  }
  if (!is_floating(x.dtype()) || x.dtype() != weight.dtype()) {
    fail("{}: expected an input and a weight of one floating dtype, got {} and {}", op, x.dtype(),
         weight.dtype());
  }
}

AnyTensor add_bias(std::string_view op, AnyTensor result, AnyTensor bias) {
  if (!bias.defined()) return result;
  if (bias.spec() != TensorSpec{result.shape()[1], result.dtype()}) {
    fail("{}: expected a {} bias of shape [{}], got a {} one of shape {}", op, result.dtype(),
         result.shape()[1], bias.dtype(), bias.shape());
  }
  const int rank = result.rank();
  return std::move(result) + along_axis(std::move(bias), 1, rank);
}

/// The input of the convolution whose data gradient a transposed convolution is.
Shape transposed_shape(std::string_view op, const Shape& input, const Shape& weight,
                       const ConvTransposeOptions& options) {
  const ops::Window window =
      slide(op, input, sub_shape(weight, 2, weight.rank()), options.stride, options.dilation);
  const Sizes padding = per_axis(op, "padding", options.padding, window.rank, 0);
  const Sizes extra = per_axis(op, "output padding", options.output_padding, window.rank, 0);
  Shape shape{input[0], weight[1] * options.groups};
  for (int i = 0; i < window.rank; ++i) {
    const ops::WindowAxis& axis = window.axes[i];
    if (extra[i] >= std::max(axis.stride, axis.dilation)) {
      fail("{}: expected an output padding below the stride {} or the dilation {}, got {}", op,
           options.stride, options.dilation, options.output_padding);
    }
    if (axis.input > (std::int64_t{1} << 61) / axis.stride)
      fail("{}: the result's size overflows 64 bits", op);
    shape.push_back((axis.input - 1) * axis.stride + extent(axis) - 2 * padding[i] + extra[i]);
    if (axis.input == 0 || shape[-1] < 1)
      fail("{}: an input of shape {} leaves no result with padding {}", op, input, options.padding);
  }
  return shape;
}

}  // namespace

AnyTensor conv(int rank, AnyTensor x, AnyTensor weight, AnyTensor bias, const ConvOptions& options) {
  const std::string_view op = std::array{"conv1d", "conv2d", "conv3d"}[rank - 1];
  if (is_unbatched(op, x, rank)) {
    return squeeze(conv(rank, unsqueeze(std::move(x), 0), std::move(weight), std::move(bias), options), 0);
  }
  const std::int64_t groups = options.groups;
  check_weight(op, "output", x, weight, groups);
  if (x.shape()[1] % groups != 0 || x.shape()[1] / groups != weight.shape()[1]) {
    fail("{}: a weight of shape {} in {} group(s) needs {} input channels in each, got an input of shape {}",
         op, weight.shape(), groups, weight.shape()[1], x.shape());
  }
  const ops::Conv descriptor{conv_window(op, x.shape(), weight.shape(), options), groups};
  return add_bias(op, run(descriptor, std::move(x), std::move(weight)), std::move(bias));
}

AnyTensor conv_transpose(int rank, AnyTensor x, AnyTensor weight, AnyTensor bias,
                         const ConvTransposeOptions& options) {
  const std::string_view op =
      std::array{"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}[rank - 1];
  if (is_unbatched(op, x, rank)) {
    return squeeze(
        conv_transpose(rank, unsqueeze(std::move(x), 0), std::move(weight), std::move(bias), options), 0);
  }
  check_weight(op, "input", x, weight, options.groups);
  if (x.shape()[1] != weight.shape()[0]) {
    fail("{}: a weight of shape {} needs {} input channels, got an input of shape {}", op, weight.shape(),
         weight.shape()[0], x.shape());
  }
  const Shape shape = transposed_shape(op, x.shape(), weight.shape(), options);
  const ops::Window window =
      conv_window(op, shape, weight.shape(), {options.stride, options.padding, options.dilation});
  // An output padding of a stride or more gives the forward convolution more outputs than x has.
  SmallVector<std::int64_t, 6> amounts;
  for (int i = rank - 1; i >= 0; --i) {
    amounts.push_back(0);
    amounts.push_back(window.axes[i].output - x.shape()[i + 2]);
  }
  return add_bias(
      op, run(ops::ConvDataGrad{{window, options.groups}}, pad(std::move(x), amounts, {}), std::move(weight)),
      std::move(bias));
}

}  // namespace kiln::detail
