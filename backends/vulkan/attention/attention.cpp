#include "vulkan/attention/attention.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <vector>

#include "common/attention_call.hpp"
#include "core/arithmetic.hpp"
#include "core/hash.hpp"
#include "core/shape_math.hpp"
#include "ops/composite/composite.hpp"
#include "vulkan/kernels/sources.hpp"
#include "vulkan/matmul/products.hpp"

namespace kiln::detail::vulkan {
namespace {

using common::AttentionCall;
using runtime::ArrayRef;
using Pass = common::AttentionPass;
using Parameters = common::AttentionParameters<float>;

constexpr int subgroups = 4;
/// A subgroup keeps its rows and their accumulators in registers, which limits the head size.
constexpr std::int64_t most_features = 128;
/// A software device takes minutes to compile the shader for larger heads.
constexpr std::int64_t most_features_in_software = 32;
constexpr std::int64_t most_rows = 1 << 30;
/// A workgroup loops over the keys or queries, and some drivers cut longer loops short.
constexpr std::int64_t most_rows_in_a_loop = 8192;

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

/// The number of key or query rows in each streamed tile. A thread holds at most 32 of a tile's scores.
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
#define IS_SOFTWARE {}
#define BITS 64
)",
                     pass == Pass::forward, pass == Pass::query_grad, pass == Pass::key_grad,
                     a.key->shape()[3], a.value->shape()[3], step_of(pass, a, device), a.access_bytes() == 16,
                     a.mask ? size_of(a.mask->dtype()) : 0, a.op.dropout > 0, device.is_software);
}

bool suits(const Capabilities& device) {
  const std::optional<MatrixUnit>& unit = device.matrix_unit;
  if (!unit || !device.features.int64) return false;
  // The shared memory that the widest tiles and scratch areas of kernels/attention_tiles.glsl need.
  const std::size_t shared_bytes = (20 + (5 * unit->m + 3) / 4) << 10;
  return device.subgroup_size >= unit->m && device.subgroup_size <= 4 * unit->m &&
         device.most_threads >= subgroups * device.subgroup_size && device.most_shared_bytes >= shared_bytes;
}

}  // namespace

bool Attentions::takes(const ops::Composite& op, Specs inputs) const {
  const Capabilities& device = context_.capabilities();
  if (common::attention_in(op) == nullptr || !device.has_matrix_unit_for(inputs[0]->dtype) || !suits(device))
    return false;
  const auto [query, key, value] = std::tie(*inputs[0], *inputs[1], *inputs[2]);
  const auto is_small = [&](const TensorSpec& x) {
    return x.shape[3] <= (device.is_software ? most_features_in_software : most_features) &&
           drop_axis(x.shape, 3).numel() < most_rows;
  };
  const std::int64_t streamed_rows = std::max(key.shape[2], query.shape[1] / key.shape[1] * query.shape[2]);
  return is_small(query) && is_small(value) &&
         (!device.cuts_long_loops || streamed_rows <= most_rows_in_a_loop);
}

runtime::Arrays Attentions::run(runtime::Engine& engine, const ops::Call& call,
                                std::span<const ArrayRef> inputs) {
  if (!takes(std::get<ops::Composite>(call.op), specs_of(inputs))) return {};
  const Capabilities& device = context_.capabilities();
  const AttentionCall a(engine, call, inputs, inputs[0]->dtype());
  const TensorSpec of_summaries{with_size(a.peak->shape(), 3, 4), DType::f32};
  const ArrayRef summaries = a.is_backward() ? engine.allocate(of_summaries, row_major(4)) : ArrayRef();
  const Parameters parameters(a, summaries, /*strides_in_bytes=*/true);

  for_each_pass(a, [&](Pass pass, std::int64_t heads, std::int64_t rows) {
    const std::string macros = macros_of(pass, a, device);
    const auto pipeline = pipelines_.get({inputs[0]->dtype(), macros}, stable_hash(macros), [&] {
      return Shader{
          .name = "attention",
          .text = fmt::format("{}{}{}{}", macros, integers_source, attention_tiles_source, attention_source),
          .threads = subgroups * device.subgroup_size,
          .parameter_bytes = sizeof(Parameters),
          .uses_int64 = true,
          .uses_subgroups = true,
          .matrix_dtype = inputs[0]->dtype(),
          .may_contract = true};
    });
    const std::int64_t block_rows = std::int64_t{subgroups} * device.matrix_unit->m;
    const std::int64_t streamed_rows = pass == Pass::key_grad ? a.heads / a.key_heads * a.queries : a.keys;
    const std::int64_t features = a.key->shape()[3] + a.value->shape()[3];
    const Launch all{
        pipeline, heads * ceil_div(rows, block_rows), std::as_bytes(std::span(&parameters, 1)),
        work_of_tile(block_rows, streamed_rows, pass == Pass::forward ? features : 2 * features)};
    stream_.dispatch({&all, 1}, accesses_of(pass, a, summaries));
  });
  return a.finish(engine, call);
}

}  // namespace kiln::detail::vulkan
