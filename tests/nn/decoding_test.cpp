// Attention for a few queries, the cache that finds its length on the device, and sampling.
#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Decoding, main_device_names());
KILN_SUITE_ON(FusedDecoding, (std::vector<std::string>{"cpu", "cuda", "vulkan"}));

using T = Tensor<>;

T exact(const T& x) {
  const T moved = x.to(Device("cpu-nofusion"));
  return is_floating(x.dtype()) ? moved.to(DType::f64) : moved;
}

T causal(const T& q, const T& k, const T& v) {
  return scaled_dot_product_attention(exact(q), exact(k), exact(v), {.is_causal = true, .enable_gqa = true});
}

TEST_P(FusedDecoding, FewQueriesAgreeWithTheDefinition) {
  struct Case {
    std::int64_t heads, key_heads, queries, keys, features, value_features;
    DType dtype;
  };
  for (const auto& [heads, key_heads, queries, keys, features, value_features, dtype] :
       {Case{6, 2, 1, 700, 64, 64, DType::bf16},
        {2, 2, 4, 5, 80, 24, DType::f32},
        {11, 1, 2, 300, 256, 256, DType::f16}}) {
    const T q = randn({2, queries, heads, features}).transpose(1, 2).to(dtype);
    const T k = randn({2, key_heads, keys, features + 1}).to(dtype).slice(3, 1);
    const T v = randn({2, key_heads, keys + 9, value_features}).to(dtype).slice(2, 0, keys);
    // The second sample sees no key.
    const T seen = (rand({2, 1, 1, keys}) > 0.5) * tensor({true, false}).reshape({2, 1, 1, 1});
    for (const T& mask : {T(), seen, randn({heads, queries, keys})}) {
      const auto attend = [&, offset = keys - queries - 1](const auto& place) {
        return scaled_dot_product_attention(
            place(q), place(k), place(v),
            {mask.defined() ? place(mask) : T(), 0, !mask.defined(), {}, true, offset});
      };
      EXPECT_TRUE(agrees(exact(attend(std::identity())), attend(exact), dtype == DType::f32 ? 1e-5 : 1e-2));
    }
  }
}

TEST_P(FusedDecoding, OneQueryHasItsGradients) {
  const T q = randn({2, 4, 1, 16}).require_grad();
  const T k = randn({2, 2, 300, 16}).require_grad();
  const auto gradients = [&](const auto& place) {
    return sum(square(scaled_dot_product_attention(place(q), place(k), place(k), {.enable_gqa = true})))
        .backward();
  };
  for (const T& input : {q, k})
    EXPECT_TRUE(agrees(gradients(std::identity())[input], gradients(exact)[input], 1e-4));
}

TEST_P(FusedDecoding, ASaturatedSoftmaxPassesNoGradientToTheKeys) {
  // Each query's own key wins by far, with a score so large that its rounding shows.
  const T q = (eye(4, 32) * 60 + randn({4, 8, 4, 32})).require_grad();
  const T k = (eye(6, 32) * 60 + randn({4, 8, 6, 32})).require_grad();
  const Gradients gradients = sum(scaled_dot_product_attention(q, k, randn({4, 8, 6, 32}))).backward();
  EXPECT_LT(amax(abs(gradients[k])).item<double>(), 1e-4);
}

TEST_P(Decoding, AttendingInPiecesEqualsAttendingAtOnce) {
  for (const std::int64_t features : {16, 5}) {
    const T q = randn({2, 4, 300, features});
    const T k = randn({2, 2, 300, features});
    const T v = randn({2, 2, 300, features});
    const T want = causal(q, k, v);
    nn::KvCache<> cache(300);
    std::int64_t done = 0;
    for (const std::int64_t count : {1, 3, 250, 4, 1, 40, 1}) {
      const auto piece = [&](const T& x) { return narrow(x, 2, done, count); };
      EXPECT_TRUE(agrees(cache.positions(zeros({2, count})), arange(done, done + count).expand({2, count})));
      EXPECT_TRUE(agrees(exact(cache.attend(piece(q), piece(k), piece(v))), piece(want), 1e-5));
      EXPECT_EQ(cache.length(), done += count);
    }
    EXPECT_ERROR("1 more positions after 300 exceed the capacity of 300",
                 cache.attend(q.slice(2, 0, 1), k.slice(2, 0, 1), v.slice(2, 0, 1)));
    EXPECT_ERROR("where G divides H", cache.attend(q.slice(1, 0, 3), k, v));
  }
}

TEST_P(Decoding, RowsMayHaveDifferentLengths) {
  const std::vector<std::int64_t> lengths{7, 0, 3};
  const T x = randn({3, 2, 15, 8});
  // The padding must not reach any result, even if it is NaN.
  const T padded =
      where(arange(9).unsqueeze(1) < tensor(lengths).reshape({3, 1, 1, 1}), x.slice(2, 0, 9), nan);
  nn::KvCache<> cache(15);
  cache.append(padded, padded);
  cache.truncate_rows(lengths);
  EXPECT_EQ(cache.length(), 7);
  EXPECT_ERROR("only attend", cache.append(padded, padded));
  EXPECT_ERROR("the 3 positions of row 2 to 4", cache.truncate_rows({7, 0, 4}));
  std::int64_t done = 0;
  for (const std::int64_t count : {1, 6, 1}) {
    const T positions = cache.positions(zeros({3, count}));
    const T next = gather(x, 2, positions.reshape({3, 1, count, 1}).expand({3, 2, count, 8}));
    const T got = exact(cache.attend(next, next, next));
    for (std::int64_t row = 0; row < 3; ++row)
      EXPECT_TRUE(agrees(got[row], narrow(causal(x, x, x)[row], 1, lengths[row] + done, count), 1e-5));
    done += count;
  }
  cache.truncate(10);
  EXPECT_TRUE(holds(cache.positions(zeros({3, 1})), {10, 8, 10}));
  cache.clear();
  EXPECT_EQ(cache.append(padded.slice(0, 0, 2), padded.slice(0, 0, 2)).first.size(2), 9);
  EXPECT_TRUE(holds(cache.positions(zeros({2, 1})), {9, 9}));
}

TEST_P(FusedDecoding, OneRecordingServesEveryPosition) {
  const NoGrad no_grad;
  const T table = quantize(randn({10, 16}), {.bits = 8});
  nn::Linear<> layer(16, 16);
  nn::quantize(layer, {.bits = 4});
  const auto heads = [&](const T& tokens, const T& positions) {
    return (layer(embedding(tokens, table)) + positions.unsqueeze(2) / 8).unsqueeze(1);
  };
  const T tokens = randint(10, {1, 12});
  const T all = heads(tokens, arange(12).unsqueeze(0));
  const T want = causal(all, all, all);

  nn::KvCache<> cache(12);
  int calls = 0;
  auto step = capture([&](const T& token) {
    ++calls;
    const T x = heads(token, cache.positions(token));
    return cache.attend(x, x, x);
  });
  const auto expect_step = [&](std::int64_t i) {
    EXPECT_TRUE(agrees(exact(step(narrow(tokens, 1, i, 1))), narrow(want, 2, i, 1), 1e-5)) << i;
  };
  for (std::int64_t i = 0; i < 12; ++i) expect_step(i);
  EXPECT_ERROR("exceed the capacity", step(narrow(tokens, 1, 0, 1)));
  EXPECT_EQ(cache.length(), 12);
  cache.truncate(4);
  for (std::int64_t i = 4; i < 8; ++i) expect_step(i);
  EXPECT_LE(calls, 4);

  const nn::KvCache<> copy = cache;
  EXPECT_ERROR("out of range", step(full({1, 1}, 10)).to_vector<float>());
  EXPECT_EQ(cache.length(), 8);
  for (std::int64_t i = 8; i < 12; ++i) expect_step(i);
  EXPECT_TRUE(holds(copy.positions(zeros({1, 1})), {8}));
}

TEST_P(Decoding, ACapturedStepFollowsItsVariableToAnotherCache) {
  const NoGrad no_grad;
  nn::KvCache<> cache(16);
  nn::KvCache<> parked(16);
  auto step = capture([&](const T& x) { return cache.attend(x, x, x); });
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(agrees(step(ones({1, 1, 1, 8})), ones({1, 1, 1, 8}), 1e-6));
  std::swap(cache, parked);
  EXPECT_TRUE(agrees(step(zeros({1, 1, 1, 8})), zeros({1, 1, 1, 8})));
  EXPECT_EQ(std::pair(cache.length(), parked.length()), (std::pair<std::int64_t, std::int64_t>(1, 5)));
}

TEST_P(FusedDecoding, AReplayThatThrowsLeavesBothLengthsAlike) {
  const NoGrad no_grad;
  for (const std::int64_t count : {1, 5}) {
    nn::KvCache<> cache(64);
    const T table = ones({10, 8});
    const T x = ones({1, 1, count, 8});
    auto step = capture([&](const T& tokens) {
      const T mixed = cache.attend(x, x, x);
      return sum(embedding(tokens + sum(mixed).to(DType::i64) * 0, table)) + sum(cache.positions(tokens));
    });
    const auto run = [&](std::int64_t token) {
      cache.clear();
      return step(full({1, count}, token)).item<double>();
    };
    const double want = run(6);
    for (int i = 0; i < 4; ++i) EXPECT_EQ(run(6), want);
    EXPECT_ERROR("out of range", run(99));
    const T position = cache.positions(zeros({1, 1}));
    EXPECT_TRUE(holds(position, {static_cast<double>(cache.length())}));
    EXPECT_EQ(run(6), want);
  }
}

TEST_P(FusedDecoding, AStepDoesNotCopyTheCache) {
  const NoGrad no_grad;
  nn::KvCache<> cache(1 << 14);
  const T x = randn({1, 1, 1, 64});
  auto step = capture([&](const T& y) { return cache.attend(y, y, y); });
  T result;
  for (int i = 0; i < 5; ++i) result = step(x);
  const auto plain = [&] { result = cache.attend(x, x, x); };
  EXPECT_LE(cost_of([&] { result = step(x); }).launches, 4);
  plain();
  EXPECT_LE(cost_of(plain).launches, 2);
}

TEST_P(Decoding, SamplingFollowsTheFilteredDistribution) {
  constexpr std::int64_t draws = 20'000;
  const T logits = log(tensor({0.1, 0.4, 0.0, 0.3, 0.2})).expand({2, draws / 2, 5});
  const auto expect_shares = [&](const SampleOptions& options, const T& weights) {
    const T drawn = sample_logits(logits, options);
    ASSERT_EQ(drawn.shape(), Shape(2, draws / 2));
    const T shares = sum(drawn.reshape({draws, 1}) == arange(5), 0) / draws;
    EXPECT_TRUE(agrees(shares, weights / sum(weights), 0.015));
    EXPECT_TRUE(agrees(shares == 0, weights == 0));
  };
  expect_shares({}, tensor({1.0, 4.0, 0.0, 3.0, 2.0}));
  expect_shares({.temperature = 0.5}, tensor({1.0, 16.0, 0.0, 9.0, 4.0}));
  expect_shares({.top_k = 2}, tensor({0.0, 4.0, 0.0, 3.0, 0.0}));
  expect_shares({.top_k = 9, .top_p = 0.75}, tensor({0.0, 4.0, 0.0, 3.0, 2.0}));
  expect_shares({.top_k = 3, .top_p = 0.75}, tensor({0.0, 4.0, 0.0, 3.0, 0.0}));
  for (const double temperature : {0.0, 1e-300})
    expect_shares({temperature}, tensor({0.0, 1.0, 0.0, 0.0, 0.0}));
  expect_shares({.temperature = 1e39}, tensor({1.0, 1.0, 0.0, 1.0, 1.0}));
  EXPECT_ERROR("top_p above 0", sample_logits(logits, {.top_p = 0}));
  EXPECT_ERROR("no finite maximum", sample_logits(tensor({nan, 1.0})).item<std::int64_t>());
}

}  // namespace
}  // namespace kiln::test
