#pragma once

#include <kiln/kiln.hpp>
#include <vector>

namespace bench {

struct BertLayer {
  static constexpr std::int64_t width = 768;

  kiln::nn::Linear<> query{width, width}, key{width, width}, value{width, width}, out{width, width};
  kiln::nn::Linear<> up{width, 4 * width}, down{4 * width, width};
  kiln::nn::LayerNorm<> first{width}, second{width};
  KILN_MODULE(query, key, value, out, up, down, first, second);

  kiln::Tensor<> operator()(kiln::Tensor<> x, const kiln::Tensor<>& mask) const {
    const auto heads = [&](const kiln::nn::Linear<>& layer) {
      return layer(x).unflatten(2, {-1, 64}).transpose(1, 2);
    };
    const kiln::Tensor<> mixed =
        scaled_dot_product_attention(heads(query), heads(key), heads(value), {.attn_mask = mask});
    x = first(x + out(mixed.transpose(1, 2).flatten(2)));
    return second(x + down(gelu(up(x))));
  }
};

struct Bert {
  static constexpr std::int64_t width = BertLayer::width;
  static constexpr std::int64_t vocabulary = 1000;

  kiln::nn::Embedding<> words{vocabulary, width}, positions{512, width}, types{2, width};
  kiln::nn::LayerNorm<> norm{width};
  std::vector<BertLayer> layers;
  KILN_MODULE(words, positions, types, norm, layers);

  explicit Bert(std::size_t count) : layers(count) {}

  kiln::Tensor<> operator()(const kiln::Tensor<>& ids, const kiln::Tensor<>& mask) const {
    kiln::Tensor<> x = norm(words(ids) + types(zeros_like(ids)) + positions(kiln::arange(ids.size(1))));
    const kiln::Tensor<> visible = (mask != 0).unsqueeze(1).unsqueeze(1);
    for (const BertLayer& layer : layers) x = layer(x, visible);
    return x;
  }
};

}  // namespace bench
