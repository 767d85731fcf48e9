#include "cuda/attention.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "core/arithmetic.hpp"
#include "core/shape_math.hpp"
#include "cuda/dialect.hpp"
#include "runtime/attention_call.hpp"
#include "runtime/engine.hpp"
#include "runtime/precision.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::ArrayRef;
using runtime::AttentionCall;
using Pass = AttentionVariant::Pass;

// These two mirror the kernels' structs.
struct View {
  std::byte* data;
  std::array<std::int64_t, 3> strides;
};
struct Problem {
  View query, key, value, result, gradient, query_grad, key_grad, value_grad, mask;
  std::int64_t mask_column_stride;
  std::array<std::byte*, 3> statistics;
  std::byte* seed;
  std::byte* offset;
  double scale;
  double factor_of_kept;
  int heads, key_heads, queries, keys, diagonal;
  std::uint32_t drop_threshold;
};

std::byte* address_of(const ArrayRef& array) { return array ? array->data() : nullptr; }

View view_of(const ArrayRef& array) {
  if (!array) return {};
  return {array->data(), {array->strides()[0], array->strides()[1], array->strides()[2]}};
}

Problem problem_of(const AttentionCall& a, const ArrayRef& means) {
  return {view_of(a.query),
          view_of(a.key),
          view_of(a.value),
          view_of(a.result),
          view_of(a.gradient),
          view_of(a.query_grad),
          view_of(a.key_grad),
          view_of(a.value_grad),
          view_of(a.mask),
          a.mask ? a.mask->strides()[3] : 0,
          {a.peak->data(), a.log_total->data(), address_of(means)},
          address_of(a.seed),
          address_of(a.offset),
          a.op.scale,
          a.op.factor_of_kept(),
          static_cast<int>(a.heads),
          static_cast<int>(a.key_heads),
          static_cast<int>(a.queries),
          static_cast<int>(a.keys),
          static_cast<int>(a.diagonal),
          a.drop_threshold};
}

int access_bytes_of(const AttentionCall& a) {
  std::uint64_t bits = 16;
  for (const ArrayRef* array : {&a.query, &a.key, &a.value, &a.result, &a.gradient}) {
    if (!*array) continue;
    const auto& [shape, strides, offset] = (*array)->layout();
    const std::size_t element = size_of((*array)->dtype());
    bits |= std::bit_cast<std::uintptr_t>((*array)->data()) | shape[3] * element;
    for (int axis = 0; axis < 3; ++axis) bits |= shape[axis] > 1 ? strides[axis] * element : 0;
  }
  return 1 << std::countr_zero(bits);
}

AttentionVariant variant_of(Pass pass, int sm, const TensorSpec& key, const TensorSpec& value) {
  return {pass, sm, key.dtype, static_cast<int>(key.shape[3]), static_cast<int>(value.shape[3])};
}

}  // namespace

Attentions::Kernel::Kernel(const Context& context, const std::string& cubin, const AttentionTiling& tiling)
    : module(context, cubin),
      function(
          module.function("kiln_attention", tiling.warps * warp_size, {.shared_bytes = tiling.shared_bytes})),
      block_rows(tiling.block_rows()) {}

const Attentions::Kernel& Attentions::kernel(const AttentionVariant& variant) {
  return *kernels_.find_or_make(variant, variant.hash(), [&] {
    return std::make_unique<Kernel>(context_, compiler_.cubin("attention", variant.source()),
                                    *variant.tiling());
  });
}

bool Attentions::takes(const ops::Call& call, const TensorSpec& query, const TensorSpec& key,
                       const TensorSpec& value) const {
  const auto is_small = [](const TensorSpec& x) {
    return x.shape[3] <= AttentionVariant::most_features && drop_axis(x.shape, 3).numel() < 1 << 30;
  };
  return runtime::attention_in(call.op) != nullptr && is_small(query) && is_small(value) &&
         variant_of(Pass::key_grad, context_.gpu().sm, key, value).tiling();
}

runtime::Arrays Attentions::run(runtime::Engine& engine, const ops::Call& call,
                                std::span<const ArrayRef> inputs) {
  if (inputs.size() < 3 || !takes(call, inputs[0]->spec(), inputs[1]->spec(), inputs[2]->spec())) return {};
  const AttentionCall a(engine, call, inputs, inputs[0]->dtype());
  AttentionVariant variant = variant_of(Pass::forward, context_.gpu().sm, a.key->spec(), a.value->spec());
  variant.access_bytes = access_bytes_of(a);
  variant.tf32 = variant.dtype == DType::f32 && runtime::Precision::current().allows_tf32;
  if (a.mask) variant.mask = a.mask->dtype();
  variant.has_dropout = a.op.dropout > 0;

  const ArrayRef means = a.is_backward() ? engine.allocate(a.peak->spec(), row_major(4)) : ArrayRef();
  const Problem problem = problem_of(a, means);
  const auto launch = [&](Pass pass, std::int64_t heads, std::int64_t rows) {
    variant.pass = pass;
    const Kernel& loaded = kernel(variant);
    loaded.function.launch_with(a.batch * heads * ceil_div(rows, loaded.block_rows), problem);
  };
  launch(a.is_backward() ? Pass::query_grad : Pass::forward, a.heads, a.queries);
  if (a.is_backward()) launch(Pass::key_grad, a.key_heads, a.keys);
  return a.finish(engine, call);
}

}  // namespace kiln::detail::cuda
