#include "vulkan/conv/dgrad_phases.hpp"

#include <algorithm>
#include <utility>

#include "runtime/conv_phases.hpp"
#include "vulkan/products.hpp"

namespace kiln::detail::vulkan {

std::vector<ProductParameters> data_grad_phases(const ops::Conv& conv, const runtime::Array& dy,
                                                const runtime::Array& weight, const runtime::Array& dx) {
  const auto narrow = [](std::int64_t value) { return static_cast<std::int32_t>(value); };
  const std::int64_t filters = dy.shape()[1] / conv.groups;
  const std::int64_t channels = weight.shape()[1];
  const std::int64_t filter_stride = channels * conv.window.taps();
  const std::size_t element_bytes = size_of(dx.dtype());

  std::vector<ProductParameters> products{{.a = matrix_at(dy, dy.strides()[0], 1, filters),
                                           .b = matrix_at(weight, 1, filter_stride, filters * filter_stride),
                                           .result = matrix_at(dx, dx.strides()[0], 1, channels),
                                           .m = narrow(dx.shape()[0]),
                                           .n = narrow(channels),
                                           .depth = narrow(filters),
                                           .batch = narrow(conv.groups),
                                           .channels = Divisor(filters)}};
  for (int i = 0; i < conv.window.rank; ++i) {
    const ops::WindowAxis& axis = conv.window.axes[i];
    const std::int64_t tap_stride = weight.strides()[i + 2];
    const std::int64_t pixel_stride = dx.strides()[i + 2];
    for (const ProductParameters& outer : std::exchange(products, {})) {
      for (const runtime::ConvPhase& phase : runtime::conv_phases(axis)) {
        ProductParameters& product = products.emplace_back(outer);
        product.b.data += phase.first_tap * tap_stride * element_bytes;
        product.result.data += phase.residue * pixel_stride * element_bytes;
        product.m *= narrow(phase.positions);
        product.depth *= narrow(phase.taps);
        product.axes[i] = {.pixels = Divisor(phase.positions),
                           .taps = Divisor(std::max<std::int64_t>(phase.taps, 1)),
                           .size = narrow(axis.output),
                           .stride = 1,
                           .dilation = narrow(-phase.shift_step),
                           .origin = narrow(phase.shift),
                           .image_stride = narrow(dy.strides()[i + 2]),
                           .weight_stride = narrow(phase.tap_step * tap_stride),
                           .result_stride = narrow(axis.stride * pixel_stride)};
      }
    }
  }
  return products;
}

}  // namespace kiln::detail::vulkan
