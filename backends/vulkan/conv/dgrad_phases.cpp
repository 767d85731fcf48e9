#include "vulkan/conv/dgrad_phases.hpp"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "common/conv_phases.hpp"
#include "common/phase_forms.hpp"

namespace kiln::detail::vulkan {
namespace {

using Pass = ProductForm::Pass;
using runtime::Array;

/// The launch that folds the weights takes about this many seconds.
constexpr double folding_time = 4e-6;
/// Each product is a launch of its own, so their number is limited.
constexpr std::int64_t most_products = 1024;

std::int32_t narrow(std::int64_t value) { return static_cast<std::int32_t>(value); }

std::vector<ProductParameters> separate_products(const ops::Conv& conv, const Array& dy, const Array& weight,
                                                 const Array& dx) {
  const std::int64_t filters = dy.shape()[1] / conv.groups;
  const std::int64_t channels = weight.shape()[1];
  const std::int64_t filter_stride = channels * conv.window.taps();
  const std::size_t element_bytes = size_of(dx.dtype());

  std::vector<ProductParameters> products{{.a = matrix_of(dy.strides()[0], 1, filters),
                                           .b = matrix_of(1, filter_stride, filters * filter_stride),
                                           .result = matrix_of(dx.strides()[0], 1, channels),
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
      for (const common::ConvPhase& phase : common::conv_phases(axis)) {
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
                           .step = narrow(phase.tap_step * tap_stride),
                           .result_stride = narrow(axis.stride * pixel_stride)};
      }
    }
  }
  return products;
}

/// The b operand of these products is the output of `WeightFolder`.
std::vector<ProductParameters> folded_products(const ops::Window& window, const common::PhaseForm& form,
                                               const Array& dy, const Array& dx) {
  const std::int64_t columns = dx.shape()[1] * form.width();
  std::vector<ProductParameters> products;
  Matrix weights = matrix_of(1, columns, 0);
  for (const common::PhaseProduct& groups : common::list_products(form)) {
    ProductParameters product{.a = matrix_of(dy.strides()[0], 1, 0),
                              .b = weights,
                              .result = matrix_of(dx.strides()[0], 1, 0),
                              .m = narrow(dx.shape()[0] * form.positions()),
                              .n = narrow(columns),
                              .depth = narrow(dy.shape()[1]),
                              .batch = 1,
                              .channels = Divisor(dy.shape()[1])};
    for (int i = 0; i < window.rank; ++i) {
      const common::PhaseAxis& axis = form.axes[i];
      const bool is_last = i == window.rank - 1;
      const std::int64_t channels = is_last ? dx.shape()[1] : 1;
      product.depth *= narrow(groups[i].taps);
      product.axes[i] = {.pixels = Divisor(axis.positions),
                         .taps = Divisor(std::max<std::int64_t>(groups[i].taps, 1)),
                         .size = narrow(window.axes[i].output),
                         .stride = narrow(axis.span),
                         .dilation = narrow(-axis.shift_step),
                         .origin = narrow(groups[i].shift),
                         .image_stride = narrow(dy.strides()[i + 2]),
                         .step = narrow(axis.span * window.axes[i].stride * channels),
                         .result_stride = narrow(is_last ? 1 : dx.strides()[i + 2]),
                         .width = Divisor(axis.width * channels),
                         .first = narrow((axis.origin + groups[i].residue) * channels),
                         .extent = narrow(window.axes[i].input * channels)};
    }
    weights.data += product.depth * columns * size_of(dx.dtype());
    products.push_back(product);
  }
  return products;
}

bool suits_folded_products(const ops::Conv& conv, const common::PhaseForm& form, const Array& dy,
                           const Array& dx) {
  const std::int64_t longest = std::max(dx.shape()[0] * form.positions(), dy.shape()[1] * form.all_taps());
  return conv.groups == 1 && longest < most_product_elements / (dx.shape()[1] * form.width());
}

}  // namespace

std::vector<runtime::Estimate> DataGradients::tiled(const ops::Conv& conv, const common::PhaseForm& form,
                                                    const runtime::Operands& operands) {
  const ops::Window& window = conv.window;
  const Array& dy = *operands.inputs[0];
  const Array& dx = operands.result;
  const std::string family = std::string(form.name) + "/tiles";
  ProductForm kind{Pass::data_grad, window.rank, dx.dtype(), true, false};
  if (form.products() > most_products) return {};
  if (form.width() == 1)
    return products_.estimates(family, kind, separate_products(conv, dy, *operands.inputs[1], dx));
  if (!suits_folded_products(conv, form, dy, dx)) return {};

  kind.pass = Pass::folded_data_grad;
  std::vector<runtime::Estimate> estimates =
      products_.estimates(family, kind, folded_products(window, form, dy, dx));
  for (runtime::Estimate& estimate : estimates) {
    estimate.candidate.run = [this, window, form, multiply = estimate.candidate.run](
                                 const runtime::Operands& given, const Ref<runtime::Allocation>& workspace) {
      const runtime::Arrays inputs{given.inputs[0],
                                   folder_.fold(given.engine, *given.inputs[1], window, form)};
      multiply({given.engine, given.call, inputs, given.result}, workspace);
    };
    estimate.time += folding_time;
  }
  return estimates;
}

runtime::Candidates DataGradients::candidates(const ops::Conv& conv, const runtime::Operands& operands) {
  std::vector<runtime::Estimate> estimates;
  for (const common::PhaseForm& form : common::phase_forms(conv.window, operands.result.shape()[1])) {
    std::ranges::move(tiled(conv, form, operands), std::back_inserter(estimates));
    std::ranges::move(direct_.estimates(conv, form, operands), std::back_inserter(estimates));
  }
  return runtime::rank_candidates(std::move(estimates), 8);
}

}  // namespace kiln::detail::vulkan
