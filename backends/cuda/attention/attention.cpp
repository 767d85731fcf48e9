#include "cuda/attention/attention.hpp"

#include <cstdint>

#include "common/attention_call.hpp"
#include "core/shape_math.hpp"
#include "ops/composite/composite.hpp"
#include "runtime/engine.hpp"
#include "runtime/precision.hpp"

namespace kiln::detail::cuda {
namespace {

using common::AttentionCall;
using runtime::ArrayRef;
using Pass = common::AttentionPass;

AttentionVariant variant_of(Pass pass, int sm, const TensorSpec& key, const TensorSpec& value) {
  return {pass, sm, key.dtype, static_cast<int>(key.shape[3]), static_cast<int>(value.shape[3])};
}

}  // namespace

bool Attentions::takes(const ops::Composite& op, Specs inputs) const {
  const auto is_small = [](const TensorSpec& x) {
    return x.shape[3] <= RowTiling::most_features && drop_axis(x.shape, 3).numel() < 1 << 30;
  };
  return common::attention_in(op) != nullptr && is_small(*inputs[0]) && is_small(*inputs[2]) &&
         variant_of(Pass::key_grad, kernels_.sm(), *inputs[1], *inputs[2]).tiling();
}

runtime::Arrays Attentions::run(runtime::Engine& engine, const ops::Call& call,
                                std::span<const ArrayRef> inputs) {
  if (!takes(std::get<ops::Composite>(call.op), specs_of(inputs))) return {};
  const AttentionCall a(engine, call, inputs, inputs[0]->dtype());
  AttentionVariant variant = variant_of(Pass::forward, kernels_.sm(), a.key->spec(), a.value->spec());
  variant.access_bytes = a.access_bytes();
  variant.tf32 = variant.dtype == DType::f32 && runtime::Precision::current().allows_tf32;
  if (a.mask) variant.mask = a.mask->dtype();
  variant.has_dropout = a.op.dropout > 0;
  variant.has_positive_scale = static_cast<float>(a.op.scale) > 0;

  const TensorSpec of_summaries{with_size(a.peak->shape(), 3, 3), a.peak->dtype()};
  const ArrayRef summaries = a.is_backward() ? engine.allocate(of_summaries, row_major(4)) : ArrayRef();
  const common::AttentionParameters<double> parameters(a, summaries, /*strides_in_bytes=*/false);
  for_each_pass(a, [&](Pass pass, std::int64_t heads, std::int64_t rows) {
    variant.pass = pass;
    kernels_.launch(variant, heads, rows, parameters);
  });
  return a.finish(engine, call);
}

}  // namespace kiln::detail::cuda
