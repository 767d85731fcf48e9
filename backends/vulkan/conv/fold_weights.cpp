#include "vulkan/conv/fold_weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "codegen/work_estimate.hpp"
#include "core/arithmetic.hpp"
#include "core/divisor.hpp"
#include "vulkan/kernels/sources.hpp"
#include "vulkan/matmul/products.hpp"

namespace kiln::detail::vulkan {
namespace {

constexpr int threads = 256;

struct Axis {
  Divisor width = {};
  Divisor taps = {};
  Divisor dilation = {};
  std::int32_t first = 0;
  std::int32_t distance = 0;
  std::int32_t size = 1;
};

struct Parameters {
  std::uint64_t weight = 0;
  std::uint64_t folded = 0;
  Divisor in_channels;
  Divisor out_channels;
  std::array<Axis, 3> axes = {};
  std::int32_t count = 0;
};

Axis axis_of(const ops::WindowAxis& window, const common::PhaseAxis& phases,
             const common::PhaseAxis::Group& group) {
  return {
      Divisor(phases.width),
      Divisor(group.taps),
      Divisor(window.dilation),
      static_cast<std::int32_t>(phases.origin + group.residue + window.padding - group.shift * window.stride),
      static_cast<std::int32_t>(window.stride * phases.shift_step),
      static_cast<std::int32_t>(window.size)};
}

}  // namespace

std::shared_ptr<const Pipeline> WeightFolder::pipeline_for(std::size_t element_bytes) {
  return pipelines_.get(element_bytes, element_bytes, [&] {
    return Shader{
        .name = "fold_weights",
        .text = fmt::format("#define ELEMENT_BYTES {0}\n#define LOAD load{0}\n#define STORE store{0}\n"
                            "#define Bits {1}\n#define ABSENT_TAP {2}\n{3}{4}",
                            element_bytes, element_bytes == 8 ? "uvec2" : "uint", absent_tap(element_bytes),
                            divisor_source, fold_weights_source),
        .threads = threads,
        .parameter_bytes = sizeof(Parameters)};
  });
}

runtime::ArrayRef WeightFolder::fold(runtime::Engine& engine, const runtime::Array& weight,
                                     const ops::Window& window, const common::PhaseForm& form) {
  const std::int64_t tap_elements = weight.shape()[0] * form.width() * weight.shape()[1];
  runtime::ArrayRef folded = engine.allocate(
      {{std::max<std::int64_t>(form.all_taps(), 1) * tap_elements}, weight.dtype()}, row_major(1));
  const std::array accesses = {access_to(weight, false), access_to(*folded, true)};

  std::vector<Parameters> matrices;
  std::int64_t done = 0;
  for (const common::PhaseProduct& groups : common::list_products(form)) {
    std::int64_t count = tap_elements;
    for (const common::PhaseAxis::Group& group : groups) count *= group.taps;
    if (count == 0) continue;
    Parameters& matrix = matrices.emplace_back(Parameters{.weight = accesses[0].address,
                                                          .folded = device_address(folded->address_of(done)),
                                                          .in_channels = Divisor(weight.shape()[1]),
                                                          .out_channels = Divisor(weight.shape()[0]),
                                                          .count = static_cast<std::int32_t>(count)});
    for (int i = 0; i < window.rank; ++i) matrix.axes[i] = axis_of(window.axes[i], form.axes[i], groups[i]);
    done += count;
  }

  SmallVector<Launch, 4> launches;
  for (const Parameters& matrix : matrices) {
    launches.push_back({pipeline_for(size_of(weight.dtype())), ceil_div(matrix.count, threads),
                        std::as_bytes(std::span(&matrix, 1)), 2 * threads * work_of_access});
  }
  if (!launches.empty()) stream_.dispatch(launches, accesses);
  return folded;
}

}  // namespace kiln::detail::vulkan
