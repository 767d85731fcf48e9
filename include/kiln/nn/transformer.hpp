#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "kiln/nn/activations.hpp"
#include "kiln/nn/attention.hpp"
#include "kiln/nn/norms.hpp"
#include "kiln/tensor/operators.hpp"

namespace kiln::nn {

template <class B = Default>
struct TransformerEncoderLayerOptions {
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  /// If empty, the activation is `relu`.
  std::function<Tensor<B>(Tensor<B>)> activation = {};
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  /// Whether each sublayer normalizes its input (pre-norm) instead of the residual sum (post-norm).
  bool norm_first = false;
  bool bias = true;
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
  std::optional<std::int64_t> num_kv_heads = {};

  MultiheadAttentionOptions<B> attention() const {
    return {dropout, bias, {}, {}, batch_first, device, dtype, num_kv_heads};
  }
};

/// A transformer block: self-attention and a feed-forward network, each with a residual connection and a
/// norm. With a causal context and a cache it is the block of a decoder-only model.
template <class B = Default>
class TransformerEncoderLayer {
 public:
  MultiheadAttention<B> self_attn;
  Linear<B> linear1, linear2;
  LayerNorm<B> norm1, norm2;
  Dropout<B> dropout;
  KILN_MODULE(self_attn, linear1, linear2, norm1, norm2, dropout);

  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerEncoderLayerOptions<B>& o = {})
      : self_attn(d_model, nhead, o.attention()),
        linear1(d_model, o.dim_feedforward, {o.bias, o.device, o.dtype}),
        linear2(o.dim_feedforward, d_model, {o.bias, o.device, o.dtype}),
        norm1(d_model, {o.layer_norm_eps, true, o.bias, o.device, o.dtype}),
        norm2(norm1),
        dropout{o.dropout},
        activation_(o.activation ? o.activation : Relu{}),
        norm_first_(o.norm_first) {}

  Tensor<B> operator()(Tensor<B> x, const AttentionContext<B>& context = {}) const {
    const auto attend = [&](Tensor<B> y) { return dropout(self_attn(std::move(y), context)); };
    const auto feed = [&](Tensor<B> y) {
      return dropout(linear2(dropout(activation_(linear1(std::move(y))))));
    };
    x = norm_first_ ? x + attend(norm1(x)) : norm1(x + attend(x));
    return norm_first_ ? x + feed(norm2(x)) : norm2(x + feed(x));
  }

 private:
  std::function<Tensor<B>(Tensor<B>)> activation_;
  bool norm_first_;
};

template <class B = Default>
using TransformerDecoderLayerOptions = TransformerEncoderLayerOptions<B>;

/// A transformer block that attends to its own sequence, and then to an encoder's output, `memory`.
template <class B = Default>
class TransformerDecoderLayer {
 public:
  MultiheadAttention<B> self_attn, multihead_attn;
  Linear<B> linear1, linear2;
  LayerNorm<B> norm1, norm2, norm3;
  Dropout<B> dropout;
  KILN_MODULE(self_attn, multihead_attn, linear1, linear2, norm1, norm2, norm3, dropout);

  TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerDecoderLayerOptions<B>& o = {})
      : self_attn(d_model, nhead, o.attention()),
        multihead_attn(d_model, nhead, o.attention()),
        linear1(d_model, o.dim_feedforward, {o.bias, o.device, o.dtype}),
        linear2(o.dim_feedforward, d_model, {o.bias, o.device, o.dtype}),
        norm1(d_model, {o.layer_norm_eps, true, o.bias, o.device, o.dtype}),
        norm2(norm1),
        norm3(norm1),
        dropout{o.dropout},
        activation_(o.activation ? o.activation : Relu{}),
        norm_first_(o.norm_first) {}

  Tensor<B> operator()(Tensor<B> x, const Tensor<B>& memory, const AttentionContext<B>& context = {},
                       const AttentionContext<B>& memory_context = {}) const {
    const auto add = [&](const LayerNorm<B>& norm, const auto& sublayer) {
      x = norm_first_ ? x + dropout(sublayer(norm(x))) : norm(x + dropout(sublayer(x)));
    };
    add(norm1, [&](const Tensor<B>& y) { return self_attn(y, context); });
    add(norm2, [&](const Tensor<B>& y) { return multihead_attn(y, memory, memory, memory_context); });
    add(norm3, [&](const Tensor<B>& y) { return linear2(dropout(activation_(linear1(y)))); });
    return x;
  }

 private:
  std::function<Tensor<B>(Tensor<B>)> activation_;
  bool norm_first_;
};

}  // namespace kiln::nn
