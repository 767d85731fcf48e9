// Attention, embeddings, dropout, and the losses other than cross-entropy.
#include <cmath>
#include <numbers>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Layers);

using T = Tensor<>;
constexpr Reduction none = Reduction::none;
constexpr double ln2 = std::numbers::ln2;

TEST_P(Layers, LossesOfADifference) {
  const T x = tensor({0.5, -3.0}).require_grad();
  const T y = zeros({2});
  EXPECT_TRUE(holds(l1_loss(x, y), {1.75}));
  EXPECT_TRUE(holds(smooth_l1_loss(x, y, {none, 2}), {0.0625, 2}));
  EXPECT_TRUE(holds(smooth_l1_loss(x, y, {none, 0}), {0.5, 3}));
  EXPECT_TRUE(holds(huber_loss(x, y, {none, 2}), {0.125, 4}));
  EXPECT_TRUE(holds(huber_loss(x, tensor({0.0, inf}), {Reduction::sum}).backward()[x], {0.5, -1}));
  const T weight = tensor({3.0, 1.0});
  EXPECT_TRUE(holds(l1_loss(x, y, {.weight = weight}), {4.5 / 4}));
  EXPECT_TRUE(holds(mse_loss(x, y, {.weight = weight}), {9.75 / 4}));
  EXPECT_TRUE(holds(huber_loss(x, y, {.weight = weight}), {2.875 / 2}));
  EXPECT_TRUE(holds(l1_loss(tensor({{1.0, 2.0}, {3.0, 6.0}}), tensor({1.0, 0.0})), {2.5}));
  EXPECT_ERROR("l1_loss: shapes differ: [2] and [2, 1]", l1_loss(x, y.unsqueeze(1)));
  EXPECT_ERROR("huber_loss: expected a positive delta, got 0", huber_loss(x, y, {.delta = 0}));
  EXPECT_ERROR("mse_loss: expected the reduction none, mean or sum", mse_loss(x, y, {Reduction::batchmean}));
}

TEST_P(Layers, BinaryCrossEntropyDoesNotOverflow) {
  const T x = tensor({0.0, 1000.0, -1000.0}).require_grad();
  const T loss = binary_cross_entropy_with_logits(x, tensor({1.0, 0.0, 0.5}),
                                                  {tensor({1.0, 2.0, 1.0}), none, tensor(3.0)});
  EXPECT_TRUE(holds_about(loss / tensor({1, 1000, 1000}), {3 * ln2, 2, 1.5}));
  EXPECT_TRUE(holds_about(sum(loss).backward()[x], {-1.5, 2, -1.5}));
}

TEST_P(Layers, KlDivOfProbabilitiesAndOfTheirLogarithms) {
  const T x = log(tensor({{0.5, 0.5}, {0.25, 0.75}}));
  const T y = tensor({{1.0, 0.0}, {0.25, 0.75}});
  EXPECT_TRUE(holds_about(kl_div(x, y, {Reduction::batchmean}), {ln2 / 2}));
  EXPECT_TRUE(holds_about(kl_div(x, y), {ln2 / 4}));
  EXPECT_TRUE(holds_about(kl_div(x, x + ln2, {none, true}), {ln2, ln2, ln2 / 2, 1.5 * ln2}));
}

TEST_P(Layers, NllLossWeighsAndIgnores) {
  const T x = tensor({{-1.0, -2.0}, {-3.0, -4.0}, {-inf, nan}}).require_grad();
  const T loss = nll_loss(x, tensor({1, 0, -100}), {tensor({1.0, 3.0})});
  EXPECT_TRUE(holds(loss, {2.25}));
  EXPECT_TRUE(holds(loss.backward()[x], {0, -0.75, -0.25, 0, 0, 0}));
  EXPECT_EQ(nll_loss(x.select(0, 0), tensor(1), {.reduction = none}).shape(), Shape());
  EXPECT_ERROR("nll_loss: log-probabilities of shape [3, 2] need integer classes of shape [3], got f32",
               nll_loss(x, x));
  EXPECT_ERROR("nll_loss: index 2", nll_loss(x, tensor({0, 2, 0})).item<float>());
}

TEST_P(Layers, EmbeddingWithEveryOption) {
  const T weight = tensor({{3.0, 4.0}, {0.0, 1.0}, {5.0, 6.0}}).require_grad();
  const T indices = tensor({{0, 2}, {0, 1}});
  const auto gradient = [&](const EmbeddingOptions& options) {
    return sum(embedding(indices, weight, options)).backward()[weight];
  };
  EXPECT_TRUE(holds(embedding(indices, weight, {.padding_idx = 0}), {3, 4, 5, 6, 3, 4, 0, 1}));
  EXPECT_TRUE(holds(gradient({.padding_idx = -1}), {2, 2, 1, 1, 0, 0}));
  EXPECT_TRUE(holds(gradient({.scale_grad_by_freq = true}), {1, 1, 1, 1, 1, 1}));
  EXPECT_TRUE(holds_about(embedding(indices.select(0, 1), weight, {.max_norm = 2.5}), {1.5, 2, 0, 1}));
  EXPECT_TRUE(holds(gradient({.max_norm = 2.5}), {2, 2, 1, 1, 1, 1}));
  EXPECT_ERROR("embedding: expected i64 or i32 indices and then a weight", embedding(weight, indices));
  EXPECT_ERROR("embedding: index 3", embedding(tensor({3}), weight).to_vector<float>());
}

TEST_P(Layers, RotaryEmbeddingTurnsPairs) {
  const T x = tensor({1.0, 0.0, 0.0, 2.0, 7.0}).expand({2, 5});
  const double c = std::cos(0.5);
  const double s = std::sin(0.5);
  EXPECT_TRUE(holds_about(rotary_embedding(x, {}, {.base = 4, .interleaved = true, .rotary_dim = 4}),
                          {1, 0, 0, 2, 7, std::cos(1), std::sin(1), -2 * s, 2 * c, 7}));
  EXPECT_TRUE(holds_about(rotary_embedding(x.slice(1, 0, 4), tensor({1, 0}), {.base = 4}),
                          {std::cos(1), -2 * s, std::sin(1), 2 * c, 1, 0, 0, 2}));
  EXPECT_ERROR("rotary_embedding: expected an even number of features", rotary_embedding(x));
}

TEST_P(Layers, RotaryPositionsBelongToSamples) {
  const T positions = tensor({{0, 1}, {4, 9}});
  for (const std::int64_t heads : {2, 3}) {
    const T x = randn({2, heads, 2, 4});
    EXPECT_TRUE(agrees(rotary_embedding(x, positions)[1], rotary_embedding(x[1], positions[1]), 1e-6));
  }
  EXPECT_ERROR("expected positions [T], [B, T] or with an axis for each of [3, 2, 2], got [2, 2]",
               rotary_embedding(ones({3, 2, 2, 4}), positions));
}

TEST_P(Layers, DropoutZeroesItsShareAndScalesTheRest) {
  manual_seed(1);
  const T x = ones({10'000}).require_grad();
  const T y = dropout(x, 0.75);
  EXPECT_NEAR(mean(y).item<double>(), 1, 0.06);
  EXPECT_TRUE(all((y == 0) | (y == 4)).item<bool>());
  EXPECT_TRUE(holds(sum(y).backward()[x], y.to_vector<double>()));
  EXPECT_TRUE(holds(sum(dropout(x, 1)), {0}));
  EXPECT_TRUE(holds(sum(dropout(x, 0.5, false)), {10'000}));
  EXPECT_ERROR("dropout: expected a probability from 0 to 1, got 2", dropout(x, 2));
  const NoGrad no_grad;
  EXPECT_FALSE(dropout(x, 0).requires_grad());
}

TEST_P(Layers, AttentionWithEveryMask) {
  const T query = tensor({{1.0, 1.0, 1.0, 1.0}, {0.0, 0.0, 0.0, 0.0}}).require_grad();
  const T key = tensor({{0.0}, {std::log(3.0) / 2}}).expand({2, 4});
  const T value = tensor({{4.0}, {8.0}});
  const auto attend = [&](const AttentionOptions<>& options) {
    return scaled_dot_product_attention(query, key, value, options);
  };
  EXPECT_TRUE(holds_about(attend({}), {7, 6}));
  EXPECT_TRUE(holds_about(attend({.scale = 1}), {7.6, 6}));
  EXPECT_TRUE(holds_about(attend({.is_causal = true}), {4, 6}));
  EXPECT_TRUE(holds_about(attend({.attn_mask = tensor({std::log(3.0), 0.0})}), {6, 5}));
  EXPECT_TRUE(holds(attend({.dropout_p = 1}), {0, 0}));

  const T blind = attend({.attn_mask = tensor({{false, false}, {false, true}})});
  EXPECT_TRUE(holds(blind, {0, 8}));
  EXPECT_TRUE(holds(amax(abs(sum(blind).backward()[query])), {0}));
  EXPECT_ERROR("expected a bool or floating mask that broadcasts to [2, 2]",
               attend({.attn_mask = ones({3})}));
  EXPECT_ERROR("expected a query [..., L, E]", scaled_dot_product_attention(query, value, value));
}

TEST_P(Layers, NeighbouringQueryHeadsShareKeysAndValues) {
  const T value = tensor({1.0, 2.0}).reshape({2, 1, 1});
  EXPECT_TRUE(
      holds(scaled_dot_product_attention(ones({4, 1, 1}), value, value, {.enable_gqa = true}), {1, 1, 2, 2}));
  EXPECT_ERROR("cannot divide the heads",
               scaled_dot_product_attention(ones({3, 1, 1}), value, value, {.enable_gqa = true}));
}

}  // namespace
}  // namespace kiln::test
