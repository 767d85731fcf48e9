#include "vulkan/conv/conv.hpp"

#include <algorithm>
#include "runtime/run/op.hpp"

namespace kiln::detail::vulkan {
namespace {

using Pass = ProductForm::Pass;
using runtime::Array;
using runtime::ArrayRef;

/// With fewer results for each pixel and group, tiles are nearly all waste.
constexpr std::int64_t least_grouped_channels = 4;

/// Positions in the padding may wrap around, but coordinates must not.
bool has_small_coordinates(const ops::WindowAxis& axis) {
  constexpr std::int64_t limit = std::int64_t{1} << 29;
  return std::max({axis.input, axis.stride, axis.dilation, axis.padding, -axis.padding}) < limit &&
         axis.output * axis.stride < limit && axis.size * axis.dilation < limit;
}

std::int32_t narrow(std::int64_t value) { return static_cast<std::int32_t>(value); }

/// What the forward pass and the weight gradient share: the windows of `x`, which have `features()` elements.
class Windows {
 public:
  Windows(const ops::Conv& conv, const Array& x)
      : channels_(x.shape()[1] / conv.groups), pixels_(x.shape()[0]) {
    product.batch = narrow(conv.groups);
    product.channels = Divisor(channels_);
    for (int i = 0; i < conv.window.rank; ++i) {
      const ops::WindowAxis& axis = conv.window.axes[i];
      product.axes[i] = {Divisor(axis.output),      Divisor(axis.size),    narrow(axis.input),
                         narrow(axis.stride),       narrow(axis.dilation), narrow(-axis.padding),
                         narrow(x.strides()[i + 2])};
      pixels_ *= axis.output;
    }
    features_ = channels_ * conv.window.taps();
    image = matrix_of(x.strides()[0], 1, channels_);
  }

  std::int32_t pixels() const { return narrow(pixels_); }
  std::int32_t features() const { return narrow(features_); }

  ProductParameters product;
  Matrix image;

 private:
  std::int64_t channels_;
  std::int64_t pixels_;
  std::int64_t features_;
};

/// y[pixel, filter] = sum over features of window[pixel, feature] weight[filter, feature]
ProductParameters forward(const ops::Conv& conv, const Array& x, const Array& y) {
  const Windows windows(conv, x);
  const std::int64_t filters = y.shape()[1] / conv.groups;
  ProductParameters product = windows.product;
  product.a = windows.image;
  product.b = matrix_of(windows.features(), 1, filters * windows.features());
  product.result = matrix_of(y.shape()[1], 1, filters);
  product.m = windows.pixels();
  product.n = narrow(filters);
  product.depth = windows.features();
  return product;
}

/// dw[filter, feature] = sum over pixels of dy[pixel, filter] window[pixel, feature]
ProductParameters weight_grad(const ops::Conv& conv, const Array& dy, const Array& x) {
  const Windows windows(conv, x);
  const std::int64_t filters = dy.shape()[1] / conv.groups;
  ProductParameters product = windows.product;
  product.a = matrix_of(1, dy.shape()[1], filters);
  product.b = windows.image;
  product.result = matrix_of(windows.features(), 1, filters * windows.features());
  product.m = narrow(filters);
  product.n = windows.features();
  product.depth = windows.pixels();
  return product;
}

runtime::Candidates candidates(Products& products, DataGradients& data_gradients, Pass pass,
                               const ops::Conv& conv, const runtime::Operands& operands) {
  if (pass == Pass::data_grad) return data_gradients.candidates(conv, operands);
  const bool is_forward = pass == Pass::conv;
  const ProductParameters product = is_forward ? forward(conv, *operands.inputs[0], operands.result)
                                               : weight_grad(conv, *operands.inputs[0], *operands.inputs[1]);
  const ProductForm form{pass, conv.window.rank, operands.result.dtype(), is_forward, is_forward};
  return runtime::rank_candidates(products.estimates("tiles", form, {product}));
}

}  // namespace

runtime::Arrays run_conv(Products& products, DataGradients& data_gradients, runtime::Engine& engine,
                         const ops::Call& call, Pass pass, const ops::Conv& conv,
                         std::span<const ArrayRef> inputs) {
  const TensorSpec& result = call.results[0];
  const bool is_thin =
      pass != Pass::weight_grad && conv.groups > 1 && result.shape[1] / conv.groups < least_grouped_channels;
  if (is_thin || runtime::is_depthwise(call, inputs) || !suits_products(result, inputs) ||
      !std::ranges::all_of(conv.window.axes, has_small_coordinates)) {
    return {};
  }

  const AxisOrder order = channels_last(result.shape.rank());
  const runtime::Arrays dense{engine.densify(inputs[0], order, result.dtype),
                              engine.densify(inputs[1], order, result.dtype)};
  ArrayRef output = engine.allocate(result, order);
  const runtime::Operands operands{engine, call, dense, *output};
  if (!engine.tuner().run(operands,
                          [&] { return candidates(products, data_gradients, pass, conv, operands); }))
    return {};
  return runtime::Arrays::of(std::move(output));
}

}  // namespace kiln::detail::vulkan
