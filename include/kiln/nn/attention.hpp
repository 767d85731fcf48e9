#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "kiln/nn/kv_cache.hpp"
#include "kiln/nn/linear.hpp"

namespace kiln {
namespace detail {

/// The backend-independent part of `nn::MultiheadAttention`: all but the output projection.
struct Heads {
  /// One call's arguments. `inputs` holds the query, key and value, or only the query for self-attention.
  struct Call {
    std::array<AnyTensor, 3> inputs;
    /// Either the packed weight alone, or the query, key and value weights.
    std::array<AnyTensor, 3> weights;
    AnyTensor bias;
    AnyTensor key_padding_mask;
    AnyTensor attn_mask;
    bool is_causal;
    AnyKvCache* cache;
    bool is_training;
  };

  Heads checked() const;
  /// The width of the projected keys, which is also that of the projected values.
  std::int64_t shared_dim() const { return embed_dim / heads * kv_heads; }
  AnyTensor attend(Call call) const;

  std::int64_t embed_dim;
  std::int64_t heads;
  std::int64_t kv_heads;
  double dropout;
  bool batch_first;
};

}  // namespace detail

namespace nn {

template <class B = Default>
struct MultiheadAttentionOptions {
  /// The dropout probability of the attention weights, in training.
  double dropout = 0;
  bool bias = true;
  /// The features of the key and of the value, if they are not `embed_dim`.
  std::optional<std::int64_t> kdim = {};
  std::optional<std::int64_t> vdim = {};
  /// Whether sequences are [N, L, E], and not [L, N, E].
  bool batch_first = false;
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
  /// The number of key and value heads for grouped-query attention. Adjacent query heads share one.
  std::optional<std::int64_t> num_kv_heads = {};
};

/// What a call of an attention layer takes besides its sequences. As in PyTorch's layers, a bool mask is true
/// where a key is hidden, and a floating one is added to the scores. S counts the cached keys too.
template <class B = Default>
struct AttentionContext {
  /// Shape [N, S].
  Tensor<B> key_padding_mask = {};
  /// Shape [L, S] or [N * num_heads, L, S].
  Tensor<B> attn_mask = {};
  /// Whether each query sees only the keys up to its own position. It needs no `attn_mask`.
  bool is_causal = false;
  /// If set, the call appends its keys and values, and its queries follow the cached positions.
  KvCache<B>* cache = nullptr;
};

/// PyTorch's `MultiheadAttention`, without returning the weights. A sequence may also be one sample, [L, E].
template <class B = Default>
class MultiheadAttention {
  detail::Heads heads_;

 public:
  /// `in_proj_weight` packs the other three, unless `kdim` or `vdim` differs from `embed_dim`.
  std::optional<Parameter<B>> in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight;
  std::optional<Parameter<B>> in_proj_bias;
  Linear<B> out_proj;
  Mode mode;
  KILN_MODULE(in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight, in_proj_bias, out_proj, mode);

  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     const MultiheadAttentionOptions<B>& options = {})
      : heads_(detail::Heads{embed_dim, num_heads, options.num_kv_heads.value_or(num_heads), options.dropout,
                             options.batch_first}
                   .checked()),
        out_proj(embed_dim, embed_dim, {options.bias, options.device, options.dtype}) {
    const auto maker = detail::Maker::of<B>("MultiheadAttention", options);
    const auto weight = [&](std::int64_t rows, std::int64_t columns) {
      Parameter<B> made = detail::make_parameter<B>(maker.constant({rows, columns}, 0));
      init::xavier_uniform(made);
      return made;
    };
    const std::int64_t shared = heads_.shared_dim();
    if (options.kdim.value_or(embed_dim) == embed_dim && options.vdim.value_or(embed_dim) == embed_dim) {
      in_proj_weight = weight(embed_dim + 2 * shared, embed_dim);
    } else {
      q_proj_weight = weight(embed_dim, embed_dim);
      k_proj_weight = weight(shared, options.kdim.value_or(embed_dim));
      v_proj_weight = weight(shared, options.vdim.value_or(embed_dim));
    }
    if (!options.bias) return;
    in_proj_bias = detail::make_parameter<B>(maker.constant(embed_dim + 2 * shared, 0));
    init::zeros(*out_proj.bias);
  }

  /// Self-attention, with one matmul for the three projections.
  Tensor<B> operator()(Tensor<B> x, const AttentionContext<B>& context = {}) const {
    return attend({detail::erase(std::move(x)), {}, {}}, context);
  }

  Tensor<B> operator()(const Tensor<B>& query, const Tensor<B>& key, const Tensor<B>& value,
                       const AttentionContext<B>& context = {}) const {
    return attend({detail::erase(query), detail::erase(key).checked(), detail::erase(value).checked()},
                  context);
  }

 private:
  Tensor<B> attend(std::array<detail::AnyTensor, 3> inputs, const AttentionContext<B>& context) const {
    const auto value = [](const std::optional<Parameter<B>>& field) {
      return detail::erase(detail::value_or_undefined(field));
    };
    return out_proj(detail::typed<B>(heads_.attend(
        {std::move(inputs),
         {value(in_proj_weight ? in_proj_weight : q_proj_weight), value(k_proj_weight), value(v_proj_weight)},
         value(in_proj_bias),
         detail::erase(context.key_padding_mask),
         detail::erase(context.attn_mask),
         context.is_causal,
         context.cache,
         mode.is_training()})));
  }
};

}  // namespace nn
}  // namespace kiln
