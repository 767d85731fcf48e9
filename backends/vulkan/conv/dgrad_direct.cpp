#include "vulkan/conv/dgrad_direct.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "codegen/work_estimate.hpp"
#include "core/arithmetic.hpp"
#include "core/divisor.hpp"
#include "core/hash.hpp"
#include "vulkan/kernels/sources.hpp"
#include "vulkan/matmul/products.hpp"

namespace kiln::detail::vulkan {
namespace {

using common::PhaseAxis;
using common::PhaseForm;
using runtime::Array;
using Group = PhaseAxis::Group;

constexpr int subgroup_size = 32;
constexpr int subgroups = 4;
constexpr int packing_threads = 256;
constexpr std::int64_t fragment = 16;
constexpr std::int64_t step_channels = 32;
constexpr std::int64_t packet_bytes = 16;
/// An axis has this many bits in the shader's bounds masks.
constexpr std::int64_t most_per_axis = 10;
/// The shader picks a product's numbers by a chain of comparisons.
constexpr std::int64_t most_products = 64;
/// Each window has pipelines of its own, whose compilation so few multiply-adds never win back.
constexpr double small_work = 1 << 26;

struct Axis {
  Divisor positions = {};
  std::int32_t outputs = 0;
  std::int32_t inputs = 0;
  std::int32_t gradient_stride = 0;
  std::int32_t result_stride = 0;
};

struct Parameters {
  std::uint64_t gradient = 0;
  std::uint64_t packed = 0;
  std::uint64_t result = 0;
  std::uint64_t weight = 0;
  std::int32_t rows = 0;
  std::int32_t gradient_stride = 0;
  std::int32_t result_stride = 0;
  std::int32_t unused = 0;
  std::array<Axis, 3> axes = {};
};

Parameters parameters_of(const PhaseForm& form, const Array& dy, const Array& dx) {
  const auto narrow = [](std::int64_t value) { return static_cast<std::int32_t>(value); };
  Parameters parameters{.rows = narrow(dx.shape()[0] * form.positions()),
                        .gradient_stride = narrow(dy.strides()[0]),
                        .result_stride = narrow(dx.strides()[0])};
  for (int i = 0; i < std::ssize(form.axes); ++i) {
    parameters.axes[i] = {Divisor(form.axes[i].positions), narrow(dy.shape()[i + 2]),
                          narrow(dx.shape()[i + 2]), narrow(dy.strides()[i + 2]),
                          narrow(dx.strides()[i + 2])};
  }
  return parameters;
}

bool suits(const Capabilities& device, DType dtype) {
  const std::optional<MatrixUnit>& shape = device.matrix_unit;
  return device.has_matrix_unit_for(dtype) && shape->m == fragment && shape->n == fragment &&
         shape->k == fragment && device.subgroup_size == subgroup_size && device.rounds_f16 &&
         device.features.int64 && device.features.storage16;
}

bool suits(const ops::Conv& conv, const PhaseForm& form, const Array& dy) {
  const auto fits_masks = [](const PhaseAxis& axis) {
    return axis.shift_step == 1 && std::max(axis.width, axis.groups[0].taps) <= most_per_axis;
  };
  return conv.groups == 1 && form.products() <= most_products && std::ranges::all_of(form.axes, fits_masks) &&
         dy.shape()[1] % 8 == 0 && device_address(dy.data()) % packet_bytes == 0 &&
         dy.shape()[0] * form.positions() < most_product_elements;
}

/// An ivec3 of `number(axis)`, with `absent` for the axes that are not there.
std::string for_axes(int rank, int absent, const std::function<std::int64_t(int)>& number) {
  const auto at = [&](int axis) { return axis < rank ? number(axis) : absent; };
  return fmt::format("ivec3({}, {}, {})", at(0), at(1), at(2));
}

/// The macros that do not depend on the tile.
std::string describe(const ops::Window& window, const PhaseForm& form, const Array& weight) {
  std::string text;
  const auto define = [&](std::string_view macro, const auto& value) {
    text += fmt::format("#define {} {}\n", macro, value);
  };
  const auto define_axes = [&](std::string_view macro, const auto& axes, auto member) {
    define(macro, for_axes(window.rank, 1, [&](int i) { return axes[i].*member; }));
  };
  // A constant array that is indexed at run time would be copied to each thread's memory.
  const auto define_products = [&](std::string_view macro, int absent, const auto& number) {
    std::string choice;
    for (int n = 0; const common::PhaseProduct& groups : common::list_products(form)) {
      const std::string value = for_axes(window.rank, absent, [&](int i) { return number(i, groups[i]); });
      choice += ++n < form.products() ? fmt::format("n == {} ? {} : ", n - 1, value) : value;
    }
    define(fmt::format("{}(n)", macro), fmt::format("({})", choice));
  };
  define("RANK", window.rank);
  define("OUT_CHANNELS", weight.shape()[0]);
  define("IN_CHANNELS", weight.shape()[1]);
  define("COLUMNS", weight.shape()[1] * form.width());
  define("PRODUCTS", form.products());
  define("MOST_TAPS", std::max<std::int64_t>(form.most_taps(), 1));
  define_axes("SIZES", window.axes, &ops::WindowAxis::size);
  define_axes("STRIDES", window.axes, &ops::WindowAxis::stride);
  define_axes("PADDINGS", window.axes, &ops::WindowAxis::padding);
  define_axes("DILATIONS", window.axes, &ops::WindowAxis::dilation);
  define_axes("SPANS", form.axes, &PhaseAxis::span);
  define_axes("WIDTHS", form.axes, &PhaseAxis::width);
  define_products("TAPS", 1, [](int /*i*/, const Group& group) { return group.taps; });
  define_products("SHIFTS", 0, [](int /*i*/, const Group& group) { return group.shift; });
  define_products("FIRSTS", 0,
                  [&](int i, const Group& group) { return form.axes[i].origin + group.residue; });
  return text;
}

/// Returns seconds on an H100, where a step is bound by the tensor cores or by its loads.
double estimate_time(std::int64_t row_fragments, std::int64_t column_fragments, std::int64_t subgroup_steps,
                     std::int64_t subgroups_in_all) {
  constexpr double packing = 3e-6;
  const auto cost = static_cast<double>(
      std::max(2 * row_fragments * column_fragments, 5 * row_fragments + 3 * column_fragments));
  return packing + 2e-11 * cost * static_cast<double>(subgroup_steps + 2 * subgroups_in_all);
}

Shader packing_shader(const std::string& macros) {
  return {.name = "pack_weights",
          .text = fmt::format("{}{}{}", macros, dgrad_packing_source, dgrad_weights_source),
          .threads = packing_threads,
          .parameter_bytes = 2 * sizeof(std::uint64_t)};
}

Shader multiplying_shader(const std::string& macros, DType dtype) {
  return {.name = "data_gradient",
          .text = fmt::format("{}{}{}{}", macros, divisor_source, dgrad_packing_source, dgrad_direct_source),
          .threads = subgroups * subgroup_size,
          .parameter_bytes = sizeof(Parameters),
          .uses_subgroups = true,
          .matrix_dtype = dtype};
}

}  // namespace

struct DirectDataGrad::Plan {
  std::string macros;
  std::uint64_t hash;
  Parameters parameters;
  std::int64_t packets;
  std::int64_t workgroups;
  double work;
};

std::vector<runtime::Estimate> DirectDataGrad::estimates(const ops::Conv& conv, const PhaseForm& form,
                                                         const runtime::Operands& operands) {
  const Array& dy = *operands.inputs[0];
  const Array& dx = operands.result;
  if (!suits(context_.capabilities(), dy.dtype()) || !suits(conv, form, dy)) return {};
  const std::int64_t fragments = ceil_div(dx.shape()[1] * form.width(), fragment);
  const std::int64_t column_tiles = ceil_div<std::int64_t>(fragments, 4);
  const std::int64_t column_fragments = ceil_div(fragments, column_tiles);
  const std::int64_t tap_steps = ceil_div(dy.shape()[1], step_channels);
  const std::int64_t packets = form.products() * column_tiles * std::max<std::int64_t>(form.most_taps(), 1) *
                               tap_steps * column_fragments * 2 * subgroup_size;
  if (packets >= most_product_elements || !has_expected_layout(operands.engine, dy.dtype())) return {};

  const std::int64_t run_length =
      std::gcd(std::gcd(form.packet(conv.window, dx.shape()[1]), 2 * column_fragments), 8);
  const Parameters parameters = parameters_of(form, dy, dx);
  std::vector<runtime::Estimate> estimates;
  for (const std::int64_t row_fragments : {4, 2}) {
    const std::int64_t row_tiles = ceil_div<std::int64_t>(parameters.rows, row_fragments * fragment);
    const std::string macros =
        describe(conv.window, form, *operands.inputs[1]) +
        fmt::format("#define ROW_FRAGMENTS {}\n#define COLUMN_FRAGMENTS {}\n#define RUN {}\n", row_fragments,
                    column_fragments, run_length);
    const Plan plan{macros,
                    stable_hash(macros),
                    parameters,
                    packets,
                    ceil_div<std::int64_t>(row_tiles, subgroups) * form.products() * column_tiles,
                    work_of_tile(subgroups * row_fragments * fragment, column_fragments * fragment,
                                 form.most_taps() * dy.shape()[1])};
    const double time =
        estimate_time(row_fragments, column_fragments, row_tiles * column_tiles * form.all_taps() * tap_steps,
                      row_tiles * column_tiles * form.products());
    estimates.push_back(
        {{.name = fmt::format("{}/direct/{}x{}", form.name, row_fragments * fragment,
                              column_fragments * fragment),
          .run = [this, plan](const runtime::Operands& given,
                              const Ref<runtime::Allocation>& packed) { run(plan, given, *packed); },
          .workspace_bytes = static_cast<std::size_t>(packets * packet_bytes),
          .version = context_.gpu().pipeline_key},
         multiply_adds(operands) < small_work ? 1 + time : time});
  }
  return estimates;
}

// Vulkan leaves the layout of cooperative matrices to the driver, so a shader probes it. That waits for the
// device, which is not allowed while recording.
bool DirectDataGrad::has_expected_layout(runtime::Engine& engine, DType dtype) {
  std::atomic<Layout>& layout = dtype == DType::f16 ? f16_layout_ : bf16_layout_;
  if (layout == Layout::unknown && !stream_.is_recording()) {
    std::array<std::uint32_t, subgroup_size> misplaced{};
    const Ref<runtime::Allocation> memory = engine.allocate(sizeof(misplaced));
    const Access written{device_address(memory->address()), sizeof(misplaced), true};
    const auto probe = std::make_shared<const Pipeline>(context_, compiler_,
                                                        Shader{.name = "matrix_layout",
                                                               .text = std::string(matrix_layout_source),
                                                               .threads = subgroup_size,
                                                               .parameter_bytes = sizeof(written.address),
                                                               .uses_subgroups = true,
                                                               .matrix_dtype = dtype});
    const Launch launch{probe, 1, std::as_bytes(std::span(&written.address, 1))};
    stream_.dispatch({&launch, 1}, {&written, 1});
    stream_.drain();
    engine.driver().download(memory->address(), std::as_writable_bytes(std::span(misplaced)));
    layout = std::ranges::max(misplaced) == 0 ? Layout::expected : Layout::other;
  }
  return layout == Layout::expected;
}

void DirectDataGrad::run(const Plan& plan, const runtime::Operands& operands,
                         const runtime::Allocation& packed) {
  const Access weight = access_to(*operands.inputs[1], false);
  const Access packing{device_address(packed.address()),
                       static_cast<std::size_t>(plan.packets * packet_bytes), true};
  const std::array addresses = {weight.address, packing.address};
  const auto packer = packers_.get(plan.macros, plan.hash, [&] { return packing_shader(plan.macros); });
  const DType dtype = operands.result.dtype();
  const auto product =
      products_.get({dtype, plan.macros}, plan.hash, [&] { return multiplying_shader(plan.macros, dtype); });
  const Launch pack{packer, ceil_div<std::int64_t>(plan.packets, packing_threads),
                    std::as_bytes(std::span(addresses)), packing_threads * packet_bytes * work_of_access};
  stream_.dispatch({&pack, 1}, std::array{weight, packing});

  const std::array accesses = {access_to(*operands.inputs[0], false),
                               Access{packing.address, packing.bytes, false},
                               access_to(operands.result, true), weight};
  Parameters parameters = plan.parameters;
  parameters.gradient = accesses[0].address;
  parameters.packed = accesses[1].address;
  parameters.result = accesses[2].address;
  parameters.weight = weight.address;
  const Launch multiply{product, plan.workgroups, std::as_bytes(std::span(&parameters, 1)), plan.work};
  stream_.dispatch({&multiply, 1}, accesses);
}

}  // namespace kiln::detail::vulkan
