// Attention against the same formula in plain f64 tensor ops, whose gradients autodiff finds.
#include <cmath>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Attention, (std::vector<std::string>{"cpu", "cpu-nofusion", "general", "cuda", "cuda-nofusion",
                                                   "vulkan"}));
KILN_SUITE_ON(OwnAttention, (std::vector<std::string>{"cpu", "cuda"}));
KILN_SUITE_ON(OwnHalfAttention, (std::vector<std::string>{"vulkan"}));
KILN_SUITE_ON(LargeAttention, (std::vector<std::string>{"cuda"}));

using T = Tensor<>;

/// What a mask hides: random scores, each sample's last keys, or those far from the diagonal.
enum class Pattern : std::uint8_t { random, padding, band };

struct Problem {
  std::int64_t heads, key_heads, queries, keys, features, value_features;
  DType dtype = DType::f32;
  std::optional<std::int64_t> causal_offset = {};
  std::optional<DType> mask = {};
  double dropout = 0;
  Placement placement = Placement::dense;
  /// Whether the query, key and value are the heads of one array.
  bool is_packed = false;
  Pattern pattern = Pattern::random;
};

T plain_attention(const Problem& p, const std::vector<T>& x) {
  const auto shared = [&](const T& y) { return repeat_interleave(y, p.heads / p.key_heads, 1); };
  T scores = matmul(x[0], shared(x[1]).transpose(2, 3)) / std::sqrt(static_cast<double>(p.features));
  if (p.mask) scores = p.mask == DType::boolean ? where(x[3], scores, -inf) : scores + x[3];
  if (p.causal_offset) scores = where(tril(ones({p.queries, p.keys}), *p.causal_offset) > 0, scores, -inf);
  const T is_blind = all(scores == -inf, 3, true);
  return matmul(dropout(where(is_blind, 0, softmax(where(is_blind, 0, scores), 3)), p.dropout), shared(x[2]));
}

void expect_right(const Problem& p, double allowed) {
  SCOPED_TRACE(testing::Message() << p.dtype << ", " << p.heads << "/" << p.key_heads << " heads of "
                                  << p.features << "/" << p.value_features << ", " << p.queries << " by "
                                  << p.keys << ", dropout " << p.dropout);
  const Device cpu("cpu-nofusion");
  Rng rng(p.queries * p.keys);
  std::vector<T> given;
  for (const Shape& shape :
       {Shape{2, p.heads, p.queries, p.features}, Shape{2, p.key_heads, p.keys, p.features},
        Shape{2, p.key_heads, p.keys, p.value_features}}) {
    Array values = rng.array(shape);
    given.push_back(place(values, p.dtype, p.placement).require_grad());
  }
  if (p.is_packed) {
    const T all = cat({given[0].transpose(1, 2), given[1].transpose(1, 2), given[2].transpose(1, 2)}, 2);
    const T dense = all.flatten().reshape(all.shape()).detach();
    for (std::int64_t i = 0, first = 0; i < 3; first += given[i++].size(1))
      given[i] = narrow(dense, 2, first, given[i].size(1)).transpose(1, 2).require_grad();
  }
  if (p.pattern != Pattern::random) {
    const T key = arange(p.keys);
    const T shown = p.pattern == Pattern::padding ? key < tensor({100, 256}).reshape({2, 1, 1, 1})
                                                  : abs(key - arange(p.queries).unsqueeze(1)) < 130;
    given.push_back(p.mask == DType::boolean ? shown : where(shown, zeros({}, {.dtype = p.dtype}), -inf));
  } else if (p.mask) {
    const T values = to_tensor(rng.array({2, 1, p.queries, p.keys}), p.dtype);
    given.push_back(p.mask == DType::boolean ? (values > 0) & (arange(p.queries).unsqueeze(1) != 1)
                                             : values.require_grad());
  }
  std::vector<T> wide;
  wide.reserve(given.size());
  for (const T& x : given)
    wide.push_back(x.requires_grad() ? x.detach().to(cpu).to(DType::f64).require_grad() : x.to(cpu));

  manual_seed(5);
  const T got = scaled_dot_product_attention(given[0], given[1], given[2],
                                             {p.mask ? given[3] : T(),
                                              p.dropout,
                                              p.causal_offset.has_value(),
                                              {},
                                              true,
                                              p.causal_offset.value_or(0)});
  const T seed = to_tensor(rng.array(got.shape(), -1, 1), p.dtype);
  const Gradients gradients = got.backward(seed);

  const DeviceGuard on_cpu(cpu);
  manual_seed(5);
  const T want = plain_attention(p, wide);
  const Gradients slopes = want.backward(seed.to(cpu));
  EXPECT_EQ(got.dtype(), p.dtype);
  EXPECT_TRUE(is_near(Array::of(got), Array::of(want), allowed));
  for (std::size_t i = 0; i < given.size() && given[i].requires_grad(); ++i)
    EXPECT_TRUE(is_near(Array::of(gradients[given[i]]), Array::of(slopes[wide[i]]), allowed))
        << "the gradient of input " << i;
}

TEST_P(Attention, MasksDropoutAndSharedHeads) {
  expect_right({4, 2, 5, 9, 3, 2, DType::f32, 2, DType::boolean, 0.3}, 1e-5);
  expect_right({2, 2, 7, 4, 8, 8, DType::f16, {}, DType::f16}, tolerance(DType::f16));
}

void expect_right_on_and_off_tiles(DType dtype) {
  for (const Problem& p : std::initializer_list<Problem>{
           {2, 2, 300, 300, 64, 64, dtype, 0},
           {4, 1, 1, 517, 64, 64, dtype},
           {4, 2, 130, 259, 32, 16, dtype, 129, {}, 0.25},
           {1, 1, 200, 70, 5, 3, dtype, 0, DType::boolean, 0, Placement::misaligned},
           {2, 1, 33, 290, 128, 128, dtype, 7, dtype, 0.1, Placement::reversed},
           {1, 1, 40, 128, 256, 200, dtype},
           {4, 2, 195, 195, 24, 24, dtype, 0, {}, 0, Placement::dense, true},
           {1, 1, 9, 9, 3, 3, dtype, {}, {}, 0, Placement::dense, true},
           {2, 1, 30, 20, 300, 260, dtype},
           {1, 1, 3, 5, 300, 1, dtype}})
    expect_right(p, tolerance(dtype));
}

TEST_P(OwnHalfAttention, AtSizesOnAndOffItsTilesInF16) { expect_right_on_and_off_tiles(DType::f16); }

TEST_P(OwnHalfAttention, AtSizesOnAndOffItsTilesInBf16) {
  if (device().info().hardware.starts_with("llvmpipe"))
    GTEST_SKIP() << "it has no cooperative matrices of bf16";
  expect_right_on_and_off_tiles(DType::bf16);
}

TEST_P(OwnHalfAttention, FollowsScoresThatKeepRising) {
  const T key = arange(200, {.dtype = DType::f16}).unsqueeze(1);
  const T query = tensor({{0.0}, {0.0625}, {1.0}, {-1.0}}, {DType::f16});
  const T weights = softmax(matmul(query.to(DType::f32), key.to(DType::f32).transpose(0, 1)), 1);
  EXPECT_TRUE(is_near(Array::of(scaled_dot_product_attention(query, key, key)),
                      Array::of(matmul(weights, key.to(DType::f32))), tolerance(DType::f16)));
}

TEST_P(OwnAttention, AtSizesOnAndOffItsTilesInF32) { expect_right_on_and_off_tiles(DType::f32); }
TEST_P(OwnAttention, AtSizesOnAndOffItsTilesInBf16) { expect_right_on_and_off_tiles(DType::bf16); }
TEST_P(OwnAttention, AtSizesOnAndOffItsTilesInF16) { expect_right_on_and_off_tiles(DType::f16); }
TEST_P(OwnAttention, AtSizesOnAndOffItsTilesInF64) { expect_right_on_and_off_tiles(DType::f64); }

TEST_P(OwnAttention, MasksThatHideWholeTilesOrLeaveThemAlone) {
  for (const auto& [dtype, mask] :
       {std::pair(DType::bf16, DType::boolean), std::pair(DType::bf16, DType::bf16),
        std::pair(DType::f32, DType::boolean)}) {
    for (const Pattern pattern : {Pattern::padding, Pattern::band})
      expect_right({.heads = 2,
                    .key_heads = 1,
                    .queries = 270,
                    .keys = 333,
                    .features = 32,
                    .value_features = 32,
                    .dtype = dtype,
                    .mask = mask,
                    .dropout = mask == dtype ? 0 : 0.2,
                    .pattern = pattern},
                   tolerance(dtype));
  }
}

TEST_P(OwnAttention, DropoutWhoseBitsWouldOutgrowTheQuery) {
  expect_right({1, 1, 70, 1101, 16, 16, DType::bf16, {}, {}, 0.3}, tolerance(DType::bf16));
}

// A single sample is too small for the blocks of several warpgroups that the whole batch takes.
TEST_P(LargeAttention, AgreesWithItsSamplesAlone) {
  for (const auto& [features, is_causal] :
       {std::pair(64, true), std::pair(40, false), std::pair(128, true), std::pair(80, false)}) {
    std::vector<T> given;
    for (const std::int64_t heads : {4, 2, 2, 4})
      given.push_back(randn({17, heads, 1100, features}, {.dtype = DType::bf16}));
    const auto results = [&, causal = is_causal](std::int64_t first) {
      std::vector<T> x;
      x.reserve(given.size());
      for (const T& whole : given) x.push_back(whole.slice(0, first).require_grad());
      const T y = scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = causal, .enable_gqa = true});
      const Gradients gradients = y.backward(x[3].detach());
      return std::vector{y[-1], gradients[x[0]][-1], gradients[x[1]][-1], gradients[x[2]][-1]};
    };
    const std::vector<T> got = results(0);
    const std::vector<T> want = results(16);
    for (std::size_t i = 0; i < got.size(); ++i)
      EXPECT_TRUE(agrees(got[i], want[i])) << features << " features, result " << i;
  }
}

TEST_P(OwnAttention, InTf32) {
  set_tf32(true);
  expect_right({2, 1, 150, 150, 48, 64, DType::f32, 0, {}, 0.1}, tolerance(DType::f16));
  set_tf32(false);
}

TEST_P(OwnAttention, StoresNoScores) {
  constexpr std::int64_t length = 4096;
  const T x = randn({1, 2, length, 16}).require_grad();
  release_unused_memory(device());
  // The scores would take 128 MiB.
  set_memory_limit(device(), settled_stats().bytes_reserved + (48 << 20));
  const auto error = error_from([&] {
    const T y = scaled_dot_product_attention(
        x, x, x, {.attn_mask = arange(length) > 3, .dropout_p = 0.1, .is_causal = true});
    EXPECT_TRUE(all(isfinite(sum(y).backward()[x])).item<bool>());
  });
  set_memory_limit(device(), std::nullopt);
  EXPECT_EQ(error, std::nullopt);
}

TEST_P(OwnAttention, KeepsNanAndAHugeMaskApart) {
  const T value = tensor({{2.0}, {4.0}}).require_grad();
  const T y =
      scaled_dot_product_attention(zeros({1, 1}), ones({2, 1}), value, {.attn_mask = full({2}, -3e38)});
  EXPECT_TRUE(holds_about(y, {3}));
  EXPECT_TRUE(holds_about(sum(y).backward()[value], {0.5, 0.5}));
  EXPECT_TRUE(
      holds_about(scaled_dot_product_attention(tensor({{nan}, {0.0}}), ones({2, 1}), value), {nan, 3}));
  EXPECT_TRUE(holds(scaled_dot_product_attention(ones({2, 1}), ones({0, 1}), ones({0, 1})), {0, 0}));
}

}  // namespace
}  // namespace kiln::test
