#pragma once

#include <cmath>
#include <cstdint>
#include <kiln/kiln.hpp>
#include <vector>

namespace gpt2 {

using kiln::Tensor;
namespace nn = kiln::nn;

/// By default the model of 124 million parameters.
struct Config {
  std::int64_t vocabulary = 50257;
  std::int64_t context = 1024;
  std::int64_t width = 768;
  std::int64_t layers = 12;
  std::int64_t heads = 12;
  double dropout = 0.1;
  double eps = 1e-5;
};

struct Block {
  nn::LayerNorm<> ln_1;
  nn::MultiheadAttention<> attn;
  nn::LayerNorm<> ln_2;
  nn::Linear<> up, down;
  nn::Dropout<> dropout;
  KILN_MODULE(ln_1, attn, ln_2, up, down, dropout);

  explicit Block(const Config& c)
      : ln_1(c.width, {.eps = c.eps}),
        attn(c.width, c.heads, {.dropout = c.dropout, .batch_first = true}),
        ln_2(ln_1),
        up(c.width, 4 * c.width),
        down(4 * c.width, c.width),
        dropout{c.dropout} {
    // What adds to the residual stream starts smaller, the more of it there is.
    const double residual = 0.02 / std::sqrt(2 * static_cast<double>(c.layers));
    nn::init::normal(*attn.in_proj_weight, 0, 0.02);
    nn::init::normal(attn.out_proj.weight, 0, residual);
    nn::init::normal(up.weight, 0, 0.02);
    nn::init::normal(down.weight, 0, residual);
    nn::init::zeros(*up.bias);
    nn::init::zeros(*down.bias);
  }

  Tensor<> operator()(Tensor<> x, nn::KvCache<>* cache) const {
    x = x + dropout(attn(ln_1(x), {.is_causal = true, .cache = cache}));
    return x + dropout(down(gelu(up(ln_2(x)), kiln::Approximate::tanh)));
  }
};

struct Model {
  Config config;
  nn::Embedding<> wte, wpe;
  nn::Dropout<> dropout;
  std::vector<Block> h;
  nn::LayerNorm<> ln_f;
  KILN_MODULE(wte, wpe, dropout, h, ln_f);

  explicit Model(const Config& c)
      : config(c),
        wte(c.vocabulary, c.width),
        wpe(c.context, c.width),
        dropout{c.dropout},
        ln_f(c.width, {.eps = c.eps}) {
    nn::init::normal(wte.weight, 0, 0.02);
    nn::init::normal(wpe.weight, 0, 0.02);
    for (std::int64_t layer = 0; layer < c.layers; ++layer) h.emplace_back(c);
  }

  /// The features [N, T, width] of tokens [N, T], which follow those in the caches, one for each block.
  Tensor<> features(const Tensor<>& tokens, std::vector<nn::KvCache<>>* caches = nullptr) const {
    Tensor<> x =
        dropout(wte(tokens) + (caches != nullptr ? wpe(caches->front().positions(tokens))
                                                 : narrow(wpe.weight.value(), 0, 0, tokens.size(1))));
    for (std::size_t i = 0; i < h.size(); ++i)
      x = h[i](std::move(x), caches != nullptr ? &(*caches)[i] : nullptr);
    return ln_f(std::move(x));
  }

  Tensor<> logits(Tensor<> features) const { return linear(std::move(features), wte.weight.value()); }

  Tensor<> loss(const Tensor<>& tokens, const Tensor<>& targets) const {
    return cross_entropy(logits(features(tokens)).flatten(0, 1), targets.flatten());
  }
};

}  // namespace gpt2
