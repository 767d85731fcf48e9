#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "kiln/tensor/tensor.hpp"

namespace kiln {

template <class B = Default>
struct AttentionOptions {
  /// Broadcasts to the scores [..., L, S]. A bool one says which keys take part; a floating one is added.
  Tensor<B> attn_mask = {};
  /// The dropout probability of the attention weights. It applies whenever it is not 0.
  double dropout_p = 0;
  /// Whether query `i` sees only the keys up to `i`.
  bool is_causal = false;
  /// The factor of the scores. `1 / sqrt(E)` by default.
  std::optional<double> scale = {};
  /// Whether keys and values may have fewer heads, on axis -3, each for a run of neighbouring query heads.
  bool enable_gqa = false;
  /// With `is_causal`, the number of keys that precede the first query's own, such as those in a KV cache.
  std::int64_t causal_offset = 0;
};

namespace detail {

struct AttentionArguments {
  AnyTensor mask;
  double dropout;
  bool is_causal;
  std::optional<double> scale;
  bool groups_queries;
  std::int64_t causal_offset;
};

/// Casts query, key and value down under `Autocast`.
AnyTensor attention(AnyTensor query, AnyTensor key, AnyTensor value, const AttentionArguments& options);

}  // namespace detail

/// `softmax(query @ key^T * scale) @ value`, for a query [..., L, E], a key [..., S, E] and a value [..., S,
/// V], whose leading axes broadcast. A query whose keys are all masked gives zeros. The CPU and CUDA store no
/// matrix of scores, forward or backward.
template <class B>
Tensor<B> scaled_dot_product_attention(Tensor<B> query, Tensor<B> key, Tensor<B> value,
                                       const AttentionOptions<B>& options = {}) {
  return detail::typed<B>(detail::attention(
      detail::erase(std::move(query)), detail::erase(std::move(key)), detail::erase(std::move(value)),
      {detail::erase(options.attn_mask), options.dropout_p, options.is_causal, options.scale,
       options.enable_gqa, options.causal_offset}));
}

}  // namespace kiln
