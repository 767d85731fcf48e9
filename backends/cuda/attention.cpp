#include "cuda/attention.hpp"

#include <cstdint>

#include "core/shape_math.hpp"
#include "runtime/attention_call.hpp"
#include "runtime/engine.hpp"
#include "runtime/precision.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::ArrayRef;
using runtime::AttentionCall;
using Pass = AttentionVariant::Pass;

/// Mirrors the kernels' struct.
struct Problem {
  RowView query, key, value, result, gradient, query_grad, key_grad, value_grad, mask;
  std::int64_t mask_column_stride;
  std::byte* peaks;
  std::byte* log_totals;
  std::byte* summaries;
  std::byte* seed;
  std::byte* offset;
  double scale;
  double factor_of_kept;
  int heads, key_heads, queries, keys, diagonal;
  std::uint32_t drop_threshold;
};

std::byte* address_of(const ArrayRef& array) { return array ? array->data() : nullptr; }

Problem problem_of(const AttentionCall& a, const ArrayRef& summaries) {
  return {RowView::of(a.query),
          RowView::of(a.key),
          RowView::of(a.value),
          RowView::of(a.result),
          RowView::of(a.gradient),
          RowView::of(a.query_grad),
          RowView::of(a.key_grad),
          RowView::of(a.value_grad),
          RowView::of(a.mask),
          a.mask ? a.mask->strides()[3] : 0,
          a.peak->data(),
          a.log_total->data(),
          address_of(summaries),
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

AttentionVariant variant_of(Pass pass, int sm, const TensorSpec& key, const TensorSpec& value) {
  return {pass, sm, key.dtype, static_cast<int>(key.shape[3]), static_cast<int>(value.shape[3])};
}

}  // namespace

bool Attentions::takes(const ops::Call& call, const TensorSpec& query, const TensorSpec& key,
                       const TensorSpec& value) const {
  const auto is_small = [](const TensorSpec& x) {
    return x.shape[3] <= RowTiling::most_features && drop_axis(x.shape, 3).numel() < 1 << 30;
  };
  return runtime::attention_in(call.op) != nullptr && is_small(query) && is_small(value) &&
         variant_of(Pass::key_grad, kernels_.sm(), key, value).tiling();
}

runtime::Arrays Attentions::run(runtime::Engine& engine, const ops::Call& call,
                                std::span<const ArrayRef> inputs) {
  if (inputs.size() < 3 || !takes(call, inputs[0]->spec(), inputs[1]->spec(), inputs[2]->spec())) return {};
  const AttentionCall a(engine, call, inputs, inputs[0]->dtype());
  AttentionVariant variant = variant_of(Pass::forward, kernels_.sm(), a.key->spec(), a.value->spec());
  variant.access_bytes = a.access_bytes();
  variant.tf32 = variant.dtype == DType::f32 && runtime::Precision::current().allows_tf32;
  if (a.mask) variant.mask = a.mask->dtype();
  variant.has_dropout = a.op.dropout > 0;
  variant.has_positive_scale = static_cast<float>(a.op.scale) > 0;

  const TensorSpec of_summaries{with_size(a.peak->shape(), 3, 3), a.peak->dtype()};
  const ArrayRef summaries = a.is_backward() ? engine.allocate(of_summaries, row_major(4)) : ArrayRef();
  const Problem problem = problem_of(a, summaries);
  const auto launch = [&](Pass pass, std::int64_t heads, std::int64_t rows) {
    variant.pass = pass;
    kernels_.launch(variant, a.batch * heads, rows, problem);
  };
  launch(a.is_backward() ? Pass::query_grad : Pass::forward, a.heads, a.queries);
  if (a.is_backward()) launch(Pass::key_grad, a.key_heads, a.keys);
  return a.finish(engine, call);
}

}  // namespace kiln::detail::cuda
