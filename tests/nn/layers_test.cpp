// Each layer against what PyTorch computed from the same state dict; see fixtures/make_fixtures.py.
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(LikePyTorch, main_device_names());

using T = Tensor<>;
using Tensors = std::vector<T>;

/// Runs `call`, and checks its outputs and the gradients of the sum of their sines.
void expect_results(const std::string& name, const std::map<std::string, Cell<>>& parameters,
                    const std::function<Tensors(const Tensors&)>& call) {
  constexpr double allowed = 2e-5;
  Tensors inputs;
  for (const auto& [key, x] : from_pytorch(name + "/input/"))
    inputs.push_back(is_floating(x.dtype()) ? x.require_grad() : x);
  const Tensors outputs = call(inputs);
  const StateDict<> wanted = from_pytorch(name + "/output/");
  ASSERT_EQ(outputs.size(), wanted.size());
  T loss = zeros({});
  for (const auto& [key, want] : wanted) {
    EXPECT_TRUE(agrees(outputs[std::stoi(key)], want, allowed)) << "output " << key;
    loss += sum(sin(outputs[std::stoi(key)]));
  }
  const Gradients gradients = loss.backward();
  const StateDict<> slopes = from_pytorch(name + "/gradient/");
  EXPECT_EQ(gradients.size(), slopes.size());
  for (const auto& [key, want] : slopes) {
    const T got =
        parameters.contains(key) ? gradients[parameters.at(key)] : gradients[inputs[std::stoi(key)]];
    EXPECT_TRUE(agrees(got, want, allowed)) << "the gradient of " << key;
  }
}

template <class M, class Call>
void expect_same(const std::string& name, M layer, const Call& call) {
  SCOPED_TRACE(name);
  nn::load_state_dict(layer, from_pytorch(name + "/state/"));
  expect_results(name, nn::named_parameters(layer),
                 [&](const Tensors& x) { return Tensors{call(layer, x)}; });
  for (const auto& [key, want] : from_pytorch(name + "/after/"))
    EXPECT_TRUE(agrees(nn::state_dict(layer).at(key), want, 1e-6)) << key;
}

template <class M>
void expect_same(const std::string& name, M layer, bool is_training = true) {
  nn::train(layer, is_training);
  expect_same(name, std::move(layer), [](const M& own, const Tensors& x) { return own(x[0]); });
}

template <int Rank>
void expect_spatial_layers() {
  const std::string d = std::to_string(Rank) + "d";
  expect_same("Conv" + d, nn::Conv<Rank>(2, 4, 2, {.stride = 2, .padding = 1, .groups = 2}));
  expect_same("ConvTranspose" + d,
              nn::ConvTranspose<Rank>(2, 1, 2, {.stride = 2, .padding = 1, .output_padding = 1}));
  expect_same("MaxPool" + d, nn::MaxPool<Rank>(2, {.padding = 1}));
  expect_same("AvgPool" + d, nn::AvgPool<Rank>(2, {.ceil_mode = true}));
  expect_same("AdaptiveAvgPool" + d, nn::AdaptiveAvgPool<Rank>(2));
  expect_same("BatchNorm" + d, nn::BatchNorm<Rank>(2));
}

TEST_P(LikePyTorch, SpatialLayers) {
  expect_spatial_layers<1>();
  expect_spatial_layers<2>();
  expect_spatial_layers<3>();
}

TEST_P(LikePyTorch, LinearLayersAndNorms) {
  expect_same("Linear", nn::Linear<>(3, 2));
  expect_same("Embedding", nn::Embedding<>(5, 3, {.padding_idx = 1}));
  expect_same("BatchNormEval", nn::BatchNorm1d<>(3), false);
  expect_same("BatchNormPlain", nn::BatchNorm1d<>(3, {.affine = false, .track_running_stats = false}), false);
  expect_same("LayerNorm", nn::LayerNorm<>({2, 3}));
  expect_same("GroupNorm", nn::GroupNorm<>(2, 4));
  expect_same("RmsNorm", nn::RmsNorm<>({3}));
  expect_same("Sequential",
              nn::Sequential<>{nn::Linear<>{3, 2}, nn::Relu{}, nn::Dropout<>{}, nn::Flatten{}, nn::Tanh{},
                               nn::Linear<>{4, 3}, nn::Gelu{}, nn::Silu{}, nn::Sigmoid{}},
              false);
}

TEST_P(LikePyTorch, Attention) {
  using Attention = nn::MultiheadAttention<>;
  expect_same("SelfAttention", Attention(4, 2), [](const Attention& layer, const Tensors& x) {
    return layer(x[0], {.key_padding_mask = x[1], .attn_mask = x[2]});
  });
  const auto across = [](const Attention& layer, const Tensors& x) {
    return layer(x[0], x[1], x[2], {.attn_mask = x[3]});
  };
  expect_same("CrossAttention", Attention(4, 2, {.bias = false, .kdim = 3, .vdim = 5, .batch_first = true}),
              across);
  expect_same("UnbatchedAttention", Attention(4, 2), across);
  expect_same("GroupedAttention", Attention(8, 4, {.batch_first = true, .num_kv_heads = 2}),
              [](const Attention& layer, const Tensors& x) { return layer(x[0], {.is_causal = true}); });
}

TEST_P(LikePyTorch, TransformerBlocks) {
  using Block = nn::TransformerEncoderLayer<>;
  expect_same("Transformer", Block(4, 2, {.dim_feedforward = 6, .dropout = 0}),
              [](const Block& layer, const Tensors& x) { return layer(x[0], {.key_padding_mask = x[1]}); });
  expect_same("CausalTransformer",
              Block(4, 2,
                    {.dim_feedforward = 6,
                     .dropout = 0,
                     .activation = nn::Gelu{},
                     .batch_first = true,
                     .norm_first = true,
                     .bias = false}),
              [](const Block& layer, const Tensors& x) { return layer(x[0], {.is_causal = true}); });
}

TEST_P(LikePyTorch, RecurrentLayers) {
  const auto flat = [](const nn::Lstm<>& layer, const Tensors& x) {
    const auto [output, h, c] = x.size() == 1 ? layer(x[0]) : layer(x[0], x[1], x[2]);
    return Tensors{output, h, c};
  };
  expect_same("Lstm", nn::Lstm<>(2, 3, {.num_layers = 2, .bidirectional = true, .proj_size = 2}), flat);
  expect_same("UnbatchedLstm", nn::Lstm<>(2, 3, {.bias = false}), flat);
  expect_same("Gru", nn::Gru<>(2, 3, {.num_layers = 2, .batch_first = true, .bidirectional = true}),
              [](const nn::Gru<>& layer, const Tensors& x) {
                const auto [output, h] = layer(x[0], x[1]);
                return Tensors{output, h};
              });
}

KILN_SUITE_ON(CachedAttention, main_device_names());

TEST_P(CachedAttention, GivesWhatTheWholeSequenceDoesAndWritesInPlace) {
  const NoGrad no_grad;
  const nn::MultiheadAttention<> layer(8, 4, {.batch_first = true, .num_kv_heads = 2});
  const T x = randn({2, 6, 8});
  const T whole = layer(x, {.is_causal = true});
  nn::KvCache<> cache(6);
  const auto feed = [&](nn::KvCache<>& into, int start, int end) {
    EXPECT_TRUE(agrees(layer(x.slice(1, start, end), {.is_causal = true, .cache = &into}),
                       whole.slice(1, start, end), 1e-5));
  };
  const auto address = [&] {
    return to_blob(cache.append(zeros({2, 2, 0, 2}), zeros({2, 2, 0, 2})).first, {.keep_strides = true})
        .data();
  };
  feed(cache, 0, 2);
  const void* const first = address();
  feed(cache, 2, 5);
  EXPECT_EQ(address(), first);

  nn::KvCache<> branch = cache;
  static_cast<void>(layer(-x.slice(1, 5), {.cache = &branch}));
  feed(cache, 5, 6);
  EXPECT_ERROR("1 more positions after 6 exceed the capacity of 6", layer(x.slice(1, 5), {.cache = &cache}));
  cache.truncate(3);
  EXPECT_ERROR("clear it first", layer(x.slice(0, 1).slice(1, 5), {.cache = &cache}));
  EXPECT_ERROR("key_padding_mask of shape [2, 4]",
               layer(x.slice(1, 5), {.key_padding_mask = ones({2, 1}), .cache = &cache}));
  feed(cache, 3, 6);
}

TEST(LayerArguments, AreRefusedByName) {
  const DeviceGuard on_cpu(Device("cpu"));
  EXPECT_ERROR("MultiheadAttention: cannot divide 6 features into 4 heads", nn::MultiheadAttention<>(6, 4));
  EXPECT_ERROR("4 query heads among 3", nn::MultiheadAttention<>(8, 4, {.num_kv_heads = 3}));
  EXPECT_ERROR("as many keys as values",
               nn::MultiheadAttention<>(2, 1)(ones({3, 2}), ones({3, 2}), ones({4, 2})));
  EXPECT_ERROR("BatchNorm2d: expected an input [N, 3]", nn::BatchNorm2d<>(3)(ones({2, 3, 4})));
  EXPECT_ERROR("GroupNorm: cannot divide 5 channels", nn::GroupNorm<>(2, 5));
  EXPECT_ERROR("Embedding: padding_idx 4 is out of range", nn::Embedding<>(4, 2, {.padding_idx = 4}));
  EXPECT_ERROR("ConvTranspose1d: cannot divide", nn::ConvTranspose1d<>(3, 2, 1, {.groups = 2}));
  EXPECT_ERROR("Gru: only an Lstm has a proj_size", nn::Gru<>(2, 3, {.proj_size = 1}));
  EXPECT_ERROR("Lstm: expected a sequence [L, N, 2]", nn::Lstm<>(2, 3)(ones({4, 1, 3})));
  EXPECT_ERROR("Lstm: expected a state of shape [1, 1, 3]", nn::Lstm<>(2, 3)(ones({4, 1, 2}), ones({1, 3})));
}

}  // namespace
}  // namespace kiln::test
