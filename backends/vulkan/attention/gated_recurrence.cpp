#include "vulkan/attention/gated_recurrence.hpp"

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/hash.hpp"
#include "ops/composite/composite.hpp"
#include "vulkan/kernels/sources.hpp"
#include "vulkan/matmul/products.hpp"

namespace kiln::detail::vulkan {
namespace {

using runtime::ArrayRef;
using runtime::Arrays;

constexpr std::int64_t tile = 16;
/// The shader unrolls its loop along the depth.
constexpr std::int64_t most_units = 2048;
/// With more, tiled products read the weights fewer times, and are long enough to hide the cell's launch.
constexpr std::int64_t most_tiles_per_compute_unit = 4;

/// Must match kernels/gated_step.comp.
struct Parameters {
  std::byte* factor = nullptr;
  std::byte* next_factor = nullptr;
  std::byte* weight = nullptr;
  /// The inputs' share of the gates, or the gradient of the step's output.
  std::byte* given = nullptr;
  /// The state that the step read: an LSTM's cell state in f32, or in a gradient a GRU's hidden state.
  std::byte* previous = nullptr;
  std::byte* activations = nullptr;
  std::byte* cells = nullptr;
  /// The hidden state, or the gradient of the product. After the last step, that of the first hidden state.
  std::byte* result = nullptr;
  /// An LSTM's last cell state, or the gradient of its last or its first. A GRU's bias, or its input's
  /// gradient.
  std::byte* extra = nullptr;
  /// The f32 gradient that passes from step to step beside the product.
  std::byte* carry = nullptr;
  std::int32_t batch = 0;
  std::int32_t is_first = 0;
  std::int32_t is_last = 0;
};

struct Variant {
  static std::optional<Variant> of(const ops::Composite& op, Specs inputs) {
    const auto* const grad = std::get_if<ops::GatedRecurrenceGrad>(&op);
    const auto* const recurrence =
        grad != nullptr ? &grad->recurrence : std::get_if<ops::GatedRecurrence>(&op);
    if (recurrence == nullptr) return std::nullopt;
    return Variant{*recurrence, grad != nullptr, inputs[2]->shape[0], inputs[2]->shape[1]};
  }

  int gates() const { return op.is_lstm() ? 4 : 3; }
  int columns() const { return is_backward ? 1 : gates(); }
  int slices() const { return is_backward ? 16 : 4; }
  std::int64_t depth() const { return is_backward ? gates() * size : size; }
  int threads(const Capabilities& device) const { return columns() * slices() * device.subgroup_size; }
  std::int64_t workgroups() const { return ceil_div(batch, tile) * (size / tile); }

  std::string macros() const {
    return fmt::format(R"(#define IS_LSTM {}
#define IS_BACKWARD {:d}
#define SIZE {}
#define DEPTH {}
#define COLUMNS {}
#define SLICES {}
#define TILE {}
#define BITS 32
)",
                       op.is_lstm(), is_backward, size, depth(), columns(), slices(), tile);
  }

  ops::GatedRecurrence op;
  bool is_backward;
  std::int64_t batch;
  std::int64_t size;
};

std::byte* row(const ArrayRef& sequence, std::int64_t index) {
  return sequence->data() + sequence->spec().bytes() / sequence->shape()[0] * index;
}

/// Copies a matrix of whole tiles into `memory`, one tile after the other.
void copy_in_tiles(runtime::Engine& engine, const runtime::Array& matrix, const runtime::Array& memory) {
  const Shape shape{matrix.shape()[0] / tile, matrix.shape()[1] / tile, tile, tile};
  const Strides& strides = matrix.strides();
  const Layout tiles{
      shape, {tile * strides[0], tile * strides[1], strides[0], strides[1]}, matrix.layout().offset};
  engine.copy(*view_of(matrix, tiles), *view_of(memory, Layout::dense(shape)));
}

/// Sets the addresses for the `done`th step of the forward pass.
void point_forward(Parameters& p, const Variant& variant, const Arrays& inputs, const Arrays& results,
                   std::int64_t done) {
  const std::int64_t steps = results[1]->shape()[0];
  const std::int64_t t = variant.op.is_reverse ? steps - 1 - done : done;
  p.given = row(inputs[0], t);
  p.result = row(results[0], t);
  p.activations = row(results[1], t);
  p.extra = variant.op.is_lstm() ? row(results[0], steps) : inputs[3]->data();
  if (!variant.op.is_lstm()) return;
  p.previous = done == 0 ? inputs[3]->data() : p.cells;
  p.cells = row(results[2], t);
}

/// The same for the gradient, which has one more launch for the first states.
void point_backward(Parameters& p, const Variant& variant, const Arrays& inputs, const Arrays& results,
                    std::int64_t done) {
  const bool is_lstm = variant.op.is_lstm();
  const std::int64_t steps = results[0]->shape()[0];
  if (done == steps) {
    p.result = results[1]->data();
    p.extra = results[2]->data();
    return;
  }
  const auto time_of = [&](std::int64_t step) { return variant.op.is_reverse ? step : steps - 1 - step; };
  const std::int64_t t = time_of(done);
  p.given = row(inputs[0], t);
  p.activations = row(inputs[5], t);
  p.previous =
      done + 1 < steps ? row(inputs[is_lstm ? 6 : 4], time_of(done + 1)) : inputs[is_lstm ? 3 : 2]->data();
  p.result = row(results[0], t);
  p.extra = is_lstm ? row(inputs[0], steps) : row(results[2], t);
  if (is_lstm) p.cells = row(inputs[6], t);
}

}  // namespace

bool GatedRecurrences::takes(const ops::Composite& op, Specs inputs) const {
  const Capabilities& device = context_.capabilities();
  const std::optional<Variant> variant = Variant::of(op, inputs);
  if (!variant || !device.has_matrix_unit_for(inputs[1]->dtype) || !device.features.int64) return false;
  const auto [m, n, k, is_khr, has_bf16] = *device.matrix_unit;
  return tile % m == 0 && tile % n == 0 && tile % k == 0 && variant->size % tile == 0 &&
         variant->size <= most_units && variant->batch > 0 && variant->threads(device) >= tile * tile &&
         variant->threads(device) <= device.most_threads &&
         variant->workgroups() <= most_tiles_per_compute_unit * device.compute_units;
}

Arrays GatedRecurrences::run(runtime::Engine& engine, const ops::Call& call,
                             std::span<const ArrayRef> inputs) {
  const Variant variant = Variant::of(std::get<ops::Composite>(call.op), specs_of(inputs)).value();
  const DType dtype = inputs[1]->dtype();
  const std::string macros = variant.macros();
  const auto pipeline = pipelines_.get({dtype, macros}, stable_hash(macros), [&] {
    return Shader{
        .name = "gated_step",
        .text = fmt::format("{}{}{}{}", macros, reals_source, exponentials_source, gated_step_source),
        .threads = variant.threads(context_.capabilities()),
        .parameter_bytes = sizeof(Parameters),
        .uses_int64 = true,
        .uses_subgroups = true,
        .matrix_dtype = dtype};
  });

  Arrays dense;
  for (const ArrayRef& input : inputs) {
    dense.push_back(dense.size() == 1
                        ? engine.allocate(input->spec(), row_major(2))
                        : engine.densify(input, row_major(input->shape().rank()), input->dtype()));
  }
  if (variant.op.is_lstm()) dense[3] = engine.densify(dense[3], row_major(2), DType::f32);
  const Layout& weight = inputs[1]->layout();
  copy_in_tiles(engine, *view_of(*inputs[1], variant.is_backward ? weight.permuted({1, 0}) : weight),
                *dense[1]);
  Arrays results;
  for (const TensorSpec& spec : call.results)
    results.push_back(engine.allocate(spec, row_major(spec.shape.rank())));
  const ArrayRef factors =
      engine.allocate({{2, round_up(variant.batch, tile), variant.depth()}, dtype}, row_major(3));
  const ArrayRef carry = engine.allocate({inputs[2]->shape(), DType::f32}, row_major(2));
  if (!variant.is_backward) {
    // The batch need not fill its last tile, so the first state passes through the second factor's memory.
    Layout padded = Layout::dense({factors->shape()[1], variant.size});
    padded.offset = padded.shape.numel();
    engine.copy(*inputs[2], *view_of(*factors, padded.sliced(0, 0, variant.batch, 1)));
    copy_in_tiles(engine, *view_of(*factors, padded), *factors);
  }

  std::vector<Access> accesses{access_to(*factors, true), access_to(*carry, true)};
  for (const ArrayRef& input : dense) accesses.push_back(access_to(*input, false));
  for (const ArrayRef& result : results) accesses.push_back(access_to(*result, true));
  Parameters p{
      .weight = dense[1]->data(), .carry = carry->data(), .batch = static_cast<std::int32_t>(variant.batch)};
  const std::int64_t launches = variant.is_backward ? results[0]->shape()[0] + 1 : results[1]->shape()[0];
  for (std::int64_t done = 0; done < launches; ++done) {
    p.factor = row(factors, done % 2);
    p.next_factor = row(factors, 1 - done % 2);
    p.is_first = done == 0 ? 1 : 0;
    p.is_last = done + 1 == launches ? 1 : 0;
    (variant.is_backward ? point_backward : point_forward)(p, variant, dense, results, done);
    const Launch step{pipeline, variant.workgroups(), std::as_bytes(std::span(&p, 1)),
                      work_of_tile(tile, tile * variant.columns(), variant.depth())};
    stream_.dispatch({&step, 1}, accesses);
  }
  engine.launcher().count_launches(launches - 1);
  return results;
}

}  // namespace kiln::detail::vulkan
