#include "runtime/run/op.hpp"

#include <algorithm>
#include <array>

#include "codegen/lower_depthwise.hpp"
#include "core/arithmetic.hpp"
#include "core/shape_math.hpp"

namespace kiln::detail::runtime {
namespace {

using Pass = DepthwiseProgram::Pass;

/// A thread holds its sums in registers, and the code for a row of taps is unrolled.
constexpr int channels_per_thread = 4;
constexpr std::int64_t most_taps_in_a_row = 32;
constexpr std::int64_t longest_stride = 8;

struct Problem {
  Pass pass;
  const ops::Conv* conv;
};

Problem problem_of(const ops::Op& op) {
  if (const auto* const grad = std::get_if<ops::ConvDataGrad>(&op)) return {Pass::data_grad, &grad->conv};
  if (const auto* const grad = std::get_if<ops::ConvWeightGrad>(&op)) return {Pass::weight_grad, &grad->conv};
  return {Pass::forward, std::get_if<ops::Conv>(&op)};
}

/// The tile, a multiple of `unit`, that covers a row with the fewest loads.
int choose_tile(std::int64_t width, const ops::WindowAxis& row, std::int64_t unit) {
  const auto loads = [&](std::int64_t tile) { return ceil_div(width, tile) * (tile + row.size); };
  const std::array tiles{round_up<std::int64_t>(8, unit), round_up<std::int64_t>(7, unit),
                         round_up<std::int64_t>(4, unit), unit};
  return static_cast<int>(std::ranges::min(tiles, {}, loads));
}

ArrayRef with_adjacent_channels(Engine& engine, const ArrayRef& image) {
  return image->strides()[1] == 1
             ? image
             : engine.densify(image, channels_last(image->shape().rank()), image->dtype());
}

/// Turns filters [C, 1, ...] into [1, C, ...], or back.
ArrayRef transposed(const Array& filters) {
  Axes axes = row_major(filters.shape().rank());
  std::swap(axes[0], axes[1]);
  return view_of(filters, filters.layout().permuted(axes));
}

void launch(Engine& engine, const ops::Call& call, const DepthwiseProgram& program,
            std::span<const ArrayRef> inputs, const ArrayRef& output, std::int64_t threads,
            std::vector<std::int64_t> numbers = {}) {
  const auto lower = [&](const GridSignature& signature) { return program.lower(signature); };
  engine.launcher().launch({call.op.index(),
                            program.constants(),
                            lower,
                            inputs,
                            {&output, 1},
                            channels_last(output->shape().rank()),
                            threads,
                            std::move(numbers),
                            channels_per_thread});
}

ArrayRef weight_gradient(Engine& engine, const ops::Call& call, const ops::Window& window,
                         std::span<const ArrayRef> inputs) {
  // A part must be worth its partial sums, and short enough for an accurate sum and a software driver's
  // loops.
  constexpr std::int64_t least_pixels = 32;
  constexpr std::int64_t most_pixels = 4096;
  const ops::WindowAxis& row = window.axes[window.rank - 1];
  const TensorSpec& result = call.results[0];
  const std::int64_t channels = result.shape[0];
  const std::int64_t pixels = inputs[0]->shape().numel() / channels;
  const std::int64_t rows_of_taps = channels * window.taps() / row.size;
  const std::int64_t threads = engine.traits().resident_threads / 2;
  const std::int64_t part_pixels = std::clamp(
      pixels * ceil_div<std::int64_t>(rows_of_taps, channels_per_thread) / std::max<std::int64_t>(threads, 1),
      least_pixels, most_pixels);

  const int tile = choose_tile(row.output, row, 1);
  const std::int64_t length = std::min(row.output, round_up<std::int64_t>(part_pixels, tile));
  const std::int64_t segments = ceil_div(row.output, length);
  const std::int64_t share = ceil_div(part_pixels, length);
  const std::int64_t parts = ceil_div(pixels / row.output * segments, share);

  const TensorSpec total{with_size(with_size(result.shape, 0, 1), 1, channels), compute_type(result.dtype)};
  std::array partial{
      engine.allocate({with_size(total.shape, 0, parts), total.dtype}, channels_last(total.shape.rank()))};
  const std::array images{with_adjacent_channels(engine, inputs[0]),
                          with_adjacent_channels(engine, inputs[1])};
  launch(engine, call, {Pass::weight_grad, window, tile}, images, partial[0], parts * rows_of_taps,
         {length, segments, share});
  AxisSet over_parts;
  over_parts.insert(0);
  const ArrayRef sums =
      run_op(engine, {ops::Reduce{ops::Reduce::Kind::sum, over_parts}, {total}}, partial)[0];
  return engine.densify(transposed(*sums), row_major(result.shape.rank()), result.dtype);
}

}  // namespace

bool is_depthwise(const ops::Call& call, std::span<const ArrayRef> inputs) {
  const auto [pass, conv] = problem_of(call.op);
  if (conv == nullptr || conv->groups == 1) return false;
  const Shape& filters = pass == Pass::weight_grad ? call.results[0].shape : inputs[1]->shape();
  const ops::WindowAxis& row = conv->window.axes[conv->window.rank - 1];
  const auto is_empty = [](const ArrayRef& array) { return array->shape().numel() == 0; };
  return filters[0] == conv->groups && filters[1] == 1 && row.size <= most_taps_in_a_row &&
         row.stride <= longest_stride && call.results[0].shape.numel() > 0 &&
         std::ranges::none_of(inputs, is_empty);
}

ArrayRef run_depthwise(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs) {
  const auto [pass, conv] = problem_of(call.op);
  if (pass == Pass::weight_grad) return weight_gradient(engine, call, conv->window, inputs);

  const TensorSpec& spec = call.results[0];
  const AxisOrder order = channels_last(spec.shape.rank());
  const ops::WindowAxis& row = conv->window.axes[conv->window.rank - 1];
  const std::int64_t width = spec.shape[-1];
  const int tile = choose_tile(width, row, pass == Pass::data_grad ? row.stride : 1);
  // Widening the filters once spares each thread the conversions.
  const std::array operands{with_adjacent_channels(engine, inputs[0]),
                            engine.densify(transposed(*inputs[1]), order, compute_type(spec.dtype))};
  ArrayRef result = engine.allocate(spec, order);
  launch(engine, call, {pass, conv->window, tile}, operands, result,
         spec.shape.numel() / width * ceil_div<std::int64_t>(width, tile));
  return result;
}

}  // namespace kiln::detail::runtime
