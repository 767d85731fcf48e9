#include "vulkan/attention.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/hash.hpp"
#include "core/shape_math.hpp"
#include "runtime/attention_call.hpp"
#include "vulkan/kernels/sources.hpp"
#include "vulkan/products.hpp"

namespace kiln::detail::vulkan {
namespace {

using runtime::ArrayRef;
using runtime::AttentionCall;

enum class Pass : std::uint8_t { forward, query_grad, key_grad };

constexpr int subgroups = 4;
/// The own rows and their sums must fit the registers.
constexpr std::int64_t most_features = 128;
/// A software device takes minutes to compile more.
constexpr std::int64_t most_features_in_software = 32;
constexpr std::int64_t most_rows = 1 << 30;
/// That stream past a workgroup, where the driver ends long loops.
constexpr std::int64_t most_rows_in_a_loop = 8192;

// These mirror the shader's structs.

struct View {
  std::uint64_t data = 0;
  std::array<std::int64_t, 3> strides = {};
};

struct Parameters {
  View query, key, value, result, gradient, query_grad, key_grad, value_grad, mask;
  std::int64_t mask_column_stride;
  std::uint64_t peaks, log_totals, summaries, seed, offset;
  float scale, factor_of_kept;
  int heads, key_heads, queries, keys, diagonal;
  std::uint32_t drop_threshold;
};

std::uint64_t address_of(const ArrayRef& array) { return array ? device_address(array->data()) : 0; }

std::int64_t byte_stride(const ArrayRef& array, int axis) {
  return array ? array->strides()[axis] * static_cast<std::int64_t>(size_of(array->dtype())) : 0;
}

Parameters parameters_of(const AttentionCall& a, const ArrayRef& summaries) {
  const auto view = [](const ArrayRef& x) {
    return View{address_of(x), {byte_stride(x, 0), byte_stride(x, 1), byte_stride(x, 2)}};
  };
  return {view(a.query),
          view(a.key),
          view(a.value),
          view(a.result),
          view(a.gradient),
          view(a.query_grad),
          view(a.key_grad),
          view(a.value_grad),
          view(a.mask),
          byte_stride(a.mask, 3),
          address_of(a.peak),
          address_of(a.log_total),
          address_of(summaries),
          address_of(a.seed),
          address_of(a.offset),
          static_cast<float>(a.op.scale),
          static_cast<float>(a.op.factor_of_kept()),
          static_cast<int>(a.heads),
          static_cast<int>(a.key_heads),
          static_cast<int>(a.queries),
          static_cast<int>(a.keys),
          static_cast<int>(a.diagonal),
          a.drop_threshold};
}

std::vector<Access> accesses_of(Pass pass, const AttentionCall& a, const ArrayRef& summaries) {
  std::vector<Access> accesses;
  const auto add = [&](std::initializer_list<const ArrayRef*> arrays, bool writes) {
    for (const ArrayRef* array : arrays) {
      if (*array) accesses.push_back(access_to(**array, writes));
    }
  };
  add({&a.query, &a.key, &a.value, &a.mask, &a.seed, &a.offset, &a.gradient}, false);
  add({&a.result, &a.peak, &a.log_total}, pass == Pass::forward);
  add({&summaries}, pass == Pass::query_grad);
  if (pass == Pass::query_grad) add({&a.query_grad}, true);
  if (pass == Pass::key_grad) add({&a.key_grad, &a.value_grad}, true);
  return accesses;
}

/// The rows that pass at one time. A thread takes at most 32 of their scores.
int step_of(Pass pass, const AttentionCall& a, const Capabilities& device) {
  const bool is_narrow = std::max(a.key->shape()[3], a.value->shape()[3]) <= 64;
  return is_narrow && pass == Pass::forward && device.subgroup_size > device.matrix_unit->m ? 64 : 32;
}

std::string macros_of(Pass pass, const AttentionCall& a, const Capabilities& device) {
  return fmt::format(R"(#define FORWARD {:d}
#define QUERY_GRAD {:d}
#define KEY_GRAD {:d}
#define KEY_FEATURES {}
#define VALUE_FEATURES {}
#define STEP {}
#define IS_PACKED {}
#define MASK_BYTES {}
#define HAS_DROPOUT {:d}
#define ROUNDS_F16 {:d}
#define IS_SOFTWARE {}
#define BITS 64
)",
                     pass == Pass::forward, pass == Pass::query_grad, pass == Pass::key_grad,
                     a.key->shape()[3], a.value->shape()[3], step_of(pass, a, device), a.access_bytes() == 16,
                     a.mask ? size_of(a.mask->dtype()) : 0, a.op.dropout > 0, device.rounds_f16,
                     device.is_software);
}

bool suits(const Capabilities& device) {
  const std::optional<MatrixUnit>& unit = device.matrix_unit;
  if (!unit || !device.features.int64) return false;
  // What the widest tiles and scratches of kernels/attention_tiles.glsl take.
  const std::size_t shared_bytes = (20 + (5 * unit->m + 3) / 4) << 10;
  return device.subgroup_size >= unit->m && device.subgroup_size <= 4 * unit->m &&
         device.most_threads >= subgroups * device.subgroup_size && device.most_shared_bytes >= shared_bytes;
}

}  // namespace

bool Attentions::takes(const ops::Call& call, const TensorSpec& query, const TensorSpec& key,
                       const TensorSpec& value) const {
  const Capabilities& device = context_.capabilities();
  if (runtime::attention_in(call.op) == nullptr || query.dtype != DType::f16 || !suits(device)) return false;
  const auto is_small = [&](const TensorSpec& x) {
    return x.shape[3] <= (device.is_software ? most_features_in_software : most_features) &&
           drop_axis(x.shape, 3).numel() < most_rows;
  };
  const std::int64_t passing = std::max(key.shape[2], query.shape[1] / key.shape[1] * query.shape[2]);
  return is_small(query) && is_small(value) && (!device.cuts_long_loops || passing <= most_rows_in_a_loop);
}

runtime::Arrays Attentions::run(runtime::Engine& engine, const ops::Call& call,
                                std::span<const ArrayRef> inputs) {
  if (inputs.size() < 3 || !takes(call, inputs[0]->spec(), inputs[1]->spec(), inputs[2]->spec())) return {};
  const Capabilities& device = context_.capabilities();
  const AttentionCall a(engine, call, inputs, DType::f16);
  const TensorSpec of_summaries{with_size(a.peak->shape(), 3, 4), DType::f32};
  const ArrayRef summaries = a.is_backward() ? engine.allocate(of_summaries, row_major(4)) : ArrayRef();
  const Parameters parameters = parameters_of(a, summaries);

  const auto launch = [&](Pass pass, std::int64_t heads, std::int64_t rows) {
    const std::string macros = macros_of(pass, a, device);
    const auto pipeline = pipelines_.get(macros, stable_hash(macros), [&] {
      return Shader{
          .name = "attention",
          .text = fmt::format("{}{}{}{}", macros, integers_source, attention_tiles_source, attention_source),
          .threads = subgroups * device.subgroup_size,
          .parameter_bytes = sizeof(Parameters),
          .uses_int64 = true,
          .uses_subgroups = true,
          .uses_matrix_unit = true,
          .may_contract = true};
    });
    const std::int64_t block_rows = std::int64_t{subgroups} * device.matrix_unit->m;
    const std::int64_t passing = pass == Pass::key_grad ? a.heads / a.key_heads * a.queries : a.keys;
    const std::int64_t features = a.key->shape()[3] + a.value->shape()[3];
    const Launch all{pipeline, a.batch * heads * ceil_div(rows, block_rows),
                     std::as_bytes(std::span(&parameters, 1)),
                     work_of_tile(block_rows, passing, pass == Pass::forward ? features : 2 * features)};
    stream_.dispatch({&all, 1}, accesses_of(pass, a, summaries));
  };
  launch(a.is_backward() ? Pass::query_grad : Pass::forward, a.heads, a.queries);
  if (a.is_backward()) launch(Pass::key_grad, a.key_heads, a.keys);
  return a.finish(engine, call);
}

}  // namespace kiln::detail::vulkan
