#include "cuda/attention/gated_recurrence.hpp"

#include <fmt/format.h>

#include <array>

#include "core/arithmetic.hpp"
#include "cuda/compile/dialect.hpp"
#include "cuda/kernels/sources.hpp"
#include "ops/composite/composite.hpp"
#include "runtime/run/op.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::ArrayRef;

// These match kernels/gated_recurrence.cu.
constexpr int units = 16;
constexpr int samples = 16;
constexpr int warps = 8;

struct Problem {
  std::array<std::byte*, 4> inputs;
  std::array<std::byte*, 3> results;
  std::byte* gradient;
  std::array<std::byte*, 3> gradients;
  std::byte* arrivals;
  int steps, batch, is_reverse;
};

/// With more tiles for each block, the products are large enough to hide a launch for each step.
constexpr int most_tiles = 4;

const ops::GatedRecurrence* recurrence_in(const ops::Composite& op) {
  const auto* const grad = std::get_if<ops::GatedRecurrenceGrad>(&op);
  return grad != nullptr ? &grad->recurrence : std::get_if<ops::GatedRecurrence>(&op);
}

int columns_of(const GatedRecurrenceVariant& variant) {
  return variant.is_backward ? units : (variant.is_lstm ? 4 : 3) * units;
}

// These pitches start adjacent rows 64 bytes apart in the banks of shared memory.
int weight_pitch(const GatedRecurrenceVariant& variant) {
  return (variant.is_backward ? (variant.is_lstm ? 4 : 3) * variant.size : variant.size) | 32;
}
int sum_pitch(const GatedRecurrenceVariant& variant) { return columns_of(variant) | 16; }

}  // namespace

std::optional<GatedRecurrenceVariant> GatedRecurrenceVariant::of(const Gpu& gpu, const ops::Composite& op,
                                                                 Specs inputs) {
  const ops::GatedRecurrence* const recurrence = recurrence_in(op);
  if (recurrence == nullptr) return std::nullopt;
  const auto& [state, dtype] = *inputs[2];
  const std::int64_t groups = gpu.multiprocessors / ceil_div<std::int64_t>(state[1], units);
  const bool has_instruction = dtype == DType::f16 || (dtype == DType::bf16 && gpu.sm >= 80);
  if (!has_instruction || state[1] % 32 != 0 || state[0] == 0 || state[0] > groups * samples * most_tiles ||
      inputs[0]->shape[0] >= 1 << 24)
    return std::nullopt;

  const GatedRecurrenceVariant variant{dtype, static_cast<int>(state[1]), recurrence->is_lstm(),
                                       std::holds_alternative<ops::GatedRecurrenceGrad>(op),
                                       static_cast<int>(ceil_div(state[0], groups * samples))};
  return variant.shared_bytes() <= gpu.shared_bytes_per_block ? std::optional(variant) : std::nullopt;
}

int GatedRecurrenceVariant::shared_bytes() const {
  return columns_of(*this) * weight_pitch(*this) * 2 + warps * samples * sum_pitch(*this) * 4;
}

std::string GatedRecurrenceVariant::source() const {
  return fmt::format(R"({}
using T = {};
constexpr bool is_lstm = {}, is_backward = {};
constexpr int size = {}, tiles = {}, weight_pitch = {}, sum_pitch = {};
{})",
                     tensor_cores_source, storage_type(dtype), is_lstm, is_backward, size, tiles,
                     weight_pitch(*this), sum_pitch(*this), gated_recurrence_source);
}

GatedRecurrences::Loaded::Loaded(const PrimaryContext& context, Compiler& compiler,
                                 const GatedRecurrenceVariant& variant)
    : module(context, compiler.image("gated_recurrence", variant.source())),
      function(module.function("gated_recurrence", warps * warp_size,
                               {.shared_bytes = variant.shared_bytes(), .is_cooperative = true})) {}

runtime::Arrays GatedRecurrences::run(runtime::Engine& engine, const ops::Call& call,
                                      std::span<const ArrayRef> inputs) {
  const auto& op = std::get<ops::Composite>(call.op);
  const GatedRecurrenceVariant variant =
      GatedRecurrenceVariant::of(context_.gpu(), op, specs_of(inputs)).value();
  const std::shared_ptr<Loaded> kernel = kernels_.find_or_make(variant, variant.size, [&] {
    const auto loaded =
        engine.pool().retry_on_oom([&] { return std::make_shared<Loaded>(context_, compiler_, variant); });
    return CacheEntry<Loaded>{loaded, loaded->module.bytes()};
  });

  runtime::Arrays dense;
  for (const ArrayRef& input : inputs) {
    const AxisOrder order = row_major(input->shape().rank());
    const bool is_ready = input->layout().is_dense() && runtime::alignment_of(input->data()) >= 16;
    const ArrayRef& array = dense.emplace_back(is_ready ? input : engine.allocate(input->spec(), order));
    if (!is_ready) engine.copy(*input, *array);
  }
  runtime::Arrays results;
  for (const TensorSpec& spec : call.results)
    results.push_back(engine.allocate(spec, row_major(spec.shape.rank())));

  const std::int64_t batch = inputs[2]->shape()[0];
  const std::int64_t groups = ceil_div<std::int64_t>(batch, std::int64_t{samples} * variant.tiles);
  const TensorSpec counters{groups, DType::i32};
  const ArrayRef arrivals = runtime::run_op(engine, {ops::Full{counters, 0}, {counters}}, {})[0];
  Problem problem{{},
                  {},
                  nullptr,
                  {},
                  arrivals->data(),
                  static_cast<int>(call.results[variant.is_backward ? 0 : 1].shape[0]),
                  static_cast<int>(batch),
                  recurrence_in(op)->is_reverse ? 1 : 0};
  const auto address_of = [](const ArrayRef& array) { return array->data(); };
  std::ranges::transform(std::span(dense).first(4), problem.inputs.begin(), address_of);
  std::ranges::transform(std::span(dense).subspan(4), problem.results.begin(), address_of);
  std::ranges::transform(results, (variant.is_backward ? problem.gradients : problem.results).begin(),
                         address_of);
  if (variant.is_backward) problem.gradient = problem.inputs[0];
  kernel->function.launch_with(groups * variant.size / units, problem);
  return results;
}

}  // namespace kiln::detail::cuda
