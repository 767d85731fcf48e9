#pragma once

#include <cstdint>
#include <kiln/kiln.hpp>
#include <optional>
#include <vector>

namespace llama {

using kiln::Tensor;
namespace nn = kiln::nn;

struct Config {
  std::int64_t vocabulary = 0;
  std::int64_t width = 0;
  std::int64_t hidden = 0;
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_width = 0;
  /// Whether the output's weight is the embedding's.
  bool is_tied = false;
  std::int64_t context = 8192;
  double eps = 1e-5;
  /// The angle by which each pair of a head's features turns from one position to the next.
  std::vector<float> frequencies = {};
  bool has_qkv_bias = false;
  /// The dtype of the activations.
  kiln::DType dtype = kiln::DType::bf16;
};

/// The rotary embedding for angles [N, 1, T, pairs]. All layers share it.
struct Rotation {
  Tensor<> cosines, sines;

  Tensor<> operator()(const Tensor<>& x) const {
    const std::vector<Tensor<>> halves = chunk(x, 2, -1);
    const Tensor<>&a = halves[0], &b = halves[1];
    return kiln::cat({(a * cosines - b * sines).to(x.dtype()), (b * cosines + a * sines).to(x.dtype())}, -1);
  }
};

struct Attention {
  nn::Linear<> q_proj, k_proj, v_proj, o_proj;
  KILN_MODULE(q_proj, k_proj, v_proj, o_proj);

  explicit Attention(const Config& c)
      : q_proj(c.width, c.heads * c.head_width, {.bias = c.has_qkv_bias}),
        k_proj(c.width, c.kv_heads * c.head_width, {.bias = c.has_qkv_bias}),
        v_proj(c.width, c.kv_heads * c.head_width, {.bias = c.has_qkv_bias}),
        o_proj(c.heads * c.head_width, c.width, {.bias = false}) {}

  Tensor<> operator()(const Tensor<>& x, const Rotation& rotate, nn::KvCache<>& cache) const {
    const auto heads = [&](const Tensor<>& y) {
      return y.unflatten(2, {-1, 2 * rotate.sines.size(3)}).transpose(1, 2);
    };
    const Tensor<> q = heads(q_proj(x)), k = heads(k_proj(x)), v = heads(v_proj(x));
    return o_proj(cache.attend(rotate(q), rotate(k), v).transpose(1, 2).flatten(2));
  }
};

struct Mlp {
  nn::Linear<> gate_proj, up_proj, down_proj;
  KILN_MODULE(gate_proj, up_proj, down_proj);

  explicit Mlp(const Config& c)
      : gate_proj(c.width, c.hidden, {.bias = false}),
        up_proj(c.width, c.hidden, {.bias = false}),
        down_proj(c.hidden, c.width, {.bias = false}) {}

  Tensor<> operator()(const Tensor<>& x) const { return down_proj(silu(gate_proj(x)) * up_proj(x)); }
};

struct Layer {
  nn::RmsNorm<> input_layernorm, post_attention_layernorm;
  Attention self_attn;
  Mlp mlp;
  KILN_MODULE(input_layernorm, post_attention_layernorm, self_attn, mlp);

  explicit Layer(const Config& c)
      : input_layernorm(c.width, {.eps = c.eps}),
        post_attention_layernorm(c.width, {.eps = c.eps}),
        self_attn(c),
        mlp(c) {}

  Tensor<> operator()(Tensor<> x, const Rotation& rotate, nn::KvCache<>& cache) const {
    x = x + self_attn(input_layernorm(x), rotate, cache);
    return x + mlp(post_attention_layernorm(x));
  }
};

struct Model {
  Config config;
  Tensor<> frequencies;
  nn::Embedding<> embed_tokens;
  std::vector<Layer> layers;
  nn::RmsNorm<> norm;
  std::optional<nn::Linear<>> lm_head;
  KILN_MODULE(embed_tokens, layers, norm, lm_head);

  explicit Model(const Config& c)
      : config(c),
        frequencies(kiln::tensor(c.frequencies)),
        embed_tokens(c.vocabulary, c.width),
        norm(c.width, {.eps = c.eps}) {
    for (std::int64_t layer = 0; layer < c.layers; ++layer) layers.emplace_back(c);
    if (!c.is_tied) lm_head.emplace(c.width, c.vocabulary, nn::LinearOptions<>{.bias = false});
  }

  /// The features [N, T, width] of tokens [N, T], which follow those in the caches.
  Tensor<> features(const Tensor<>& tokens, std::vector<nn::KvCache<>>& caches) const {
    const Tensor<> angles = caches[0].positions(tokens).reshape({tokens.size(0), 1, -1, 1}) * frequencies;
    const Rotation rotate{cos(angles), sin(angles)};
    Tensor<> x = embed_tokens(tokens);
    for (std::size_t i = 0; i < layers.size(); ++i) x = layers[i](std::move(x), rotate, caches[i]);
    return x;
  }

  Tensor<> logits(Tensor<> features) const {
    return linear(norm(std::move(features)), (lm_head ? lm_head->weight : embed_tokens.weight).value());
  }
};

}  // namespace llama
