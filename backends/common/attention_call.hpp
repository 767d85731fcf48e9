#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "runtime/engine.hpp"

namespace kiln::detail::common {

using runtime::Array;
using runtime::ArrayRef;
using runtime::Arrays;
using runtime::Engine;

/// The axis order for a new array like `array` [N, H, L, E]. Heads that were split from the features stay
/// interleaved, so that merging them again is a view.
AxisOrder heads_as_in(const Array& array);

/// Returns `array` [N, H, L, E] if it has `dtype` and a contiguous last axis, and otherwise a copy that does.
ArrayRef with_contiguous_features(Engine& engine, const ArrayRef& array, DType dtype);

/// The widest access in bytes, up to 16, for which every row of the arrays is aligned. Skips null arrays.
int access_bytes_of(std::initializer_list<const Array*> arrays);

/// The descriptor of an attention, or of the gradient of its query, key and value. Null for any other op.
const ops::Attention* attention_in(const ops::Composite& op);

/// The arrays of a forward or backward attention call, converted to `dtype` with contiguous features.
struct AttentionCall {
  AttentionCall(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs, DType dtype);

  bool is_backward() const { return static_cast<bool>(gradient); }
  int access_bytes() const {
    return access_bytes_of({query.get(), key.get(), value.get(), result.get(), gradient.get()});
  }
  /// Returns the op's results, converted to the dtypes that `call` declares.
  Arrays finish(Engine& engine, const ops::Call& call) const;

  ops::Attention op;
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t queries;
  std::int64_t keys;
  /// Query `i` sees the keys up to `i + diagonal`.
  std::int64_t diagonal;
  /// A weight is dropped if the top 24 bits of its random word are below this.
  std::uint32_t drop_threshold;

  ArrayRef query, key, value;
  /// Each is null if the op has no such input. The mask is expanded to the scores' shape.
  ArrayRef mask, seed, offset;
  /// Forward writes these, and backward reads them. The statistics are dense.
  ArrayRef result, peak, log_total;
  /// Null in a forward call. The last three are uninitialised, and each row is aligned to its length.
  ArrayRef gradient, query_grad, key_grad, value_grad;
};

/// The kernels of a GPU's attention, in each of which a workgroup owns some rows of one head.
enum class AttentionPass : std::uint8_t { forward, query_grad, key_grad };

/// Calls `launch(pass, heads, rows)` for each kernel of the call in turn. `heads` spans the batch.
void for_each_pass(const AttentionCall& a, const auto& launch) {
  launch(a.is_backward() ? AttentionPass::query_grad : AttentionPass::forward, a.batch * a.heads, a.queries);
  if (a.is_backward()) launch(AttentionPass::key_grad, a.batch * a.key_heads, a.keys);
}

/// An array [N, H, L, E] with contiguous features, as GPU kernels take it.
struct RowView {
  /// A null array gives zeros. The strides count elements unless they are `in_bytes`.
  static RowView of(const ArrayRef& array, bool in_bytes = false);

  std::byte* data;
  std::array<std::int64_t, 3> strides;
};

/// Mirrors the parameter block of both cuda/kernels/attention.cu and vulkan/kernels/attention.comp.
template <class Real>
struct AttentionParameters {
  /// The `query_grad` pass writes per-query statistics to `row_summaries` for the `key_grad` pass.
  AttentionParameters(const AttentionCall& a, const ArrayRef& row_summaries, bool strides_in_bytes);

  RowView query, key, value, result, gradient, query_grad, key_grad, value_grad, mask;
  std::int64_t mask_column_stride;
  std::byte *peaks, *log_totals, *summaries, *seed, *offset;
  Real scale, factor_of_kept;
  int heads, key_heads, queries, keys, diagonal;
  std::uint32_t drop_threshold;
};

}  // namespace kiln::detail::common
