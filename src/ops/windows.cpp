#include <array>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "ops/operators.hpp"
#include "ops/window_geometry.hpp"

namespace kiln::detail {
namespace {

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
