// `linear_cross_entropy`, against the two functions that it stands for.
#include "autodiff/helpers.hpp"

namespace kiln::test {
namespace {

// It is written once above the backends, so a few devices stand for all.
KILN_SUITE_ON(LossHead, (std::vector<std::string>{"cpu", "cpu-nofusion", "general", "cuda"}));

using T = Tensor<>;

TEST_P(LossHead, AgreesWithItsPartsWhateverTheChunks) {
  const T x = random_leaf({3, 7, 5}, DType::f32);
  const T weight = random_leaf({11, 5}, DType::f32);
  const T bias = random_leaf({11}, DType::f32);
  const T per_class = rand({11}) + 0.5;
  // The first chunks have only ignored samples.
  const T target = cat({full({1, 7}, 4, {.dtype = DType::i64}), randint(11, {2, 7})}, 0);
  for (const auto& [reduction, chunk_size] :
       {std::pair(Reduction::mean, 4), {Reduction::sum, 20}, {Reduction::none, 7}, {Reduction::mean, 0}}) {
    SCOPED_TRACE(chunk_size);
    const T got = linear_cross_entropy(x, weight, target, {bias, per_class, reduction, 4, 0.1, chunk_size});
    const T want =
        cross_entropy(linear(x, weight, bias).transpose(1, 2), target, {per_class, 4, reduction, 0.1});
    EXPECT_TRUE(agrees(got, want, 1e-5));
    const Gradients gradients = sum(square(got)).backward();
    const Gradients wanted = sum(square(want)).backward();
    for (const T& input : {x, weight, bias}) EXPECT_TRUE(agrees(gradients[input], wanted[input], 1e-4));
  }
}

TEST_P(LossHead, KeepsTheDtypesOfCrossEntropy) {
  const T x = random_leaf({40, 8}, DType::f32);
  const T weight = random_leaf({16, 8}, DType::f32);
  const T target = randint(16, {40});
  EXPECT_EQ(linear_cross_entropy(x.to(DType::f16), weight.to(DType::f16), target, {.chunk_size = 16}).dtype(),
            DType::f16);
  const Autocast autocast(DType::bf16);
  const T got = linear_cross_entropy(x, weight, target, {.chunk_size = 16});
  const T want = cross_entropy(linear(x, weight), target);
  EXPECT_TRUE(agrees(got, want, 1e-3));
  EXPECT_TRUE(agrees(got.backward()[weight], want.backward()[weight], 2e-2));
}

TEST_P(LossHead, AHalfWeightsGradientAddsUpInF32) {
  // Each sample adds 1/2, which a sum in bf16 would lose from 128 on.
  const T weight = zeros({2, 1}, {.dtype = DType::bf16}).require_grad();
  const T loss = linear_cross_entropy(ones({600, 1}, {.dtype = DType::bf16}), weight,
                                      zeros({600}, {.dtype = DType::i64}),
                                      {.reduction = Reduction::sum, .chunk_size = 1});
  EXPECT_TRUE(holds(loss.backward()[weight], {-300, 300}));
}

TEST_P(LossHead, NeverHoldsAllTheLogits) {
  constexpr std::int64_t samples = 1024;
  constexpr std::int64_t classes = 1024;
  const T x = random_leaf({samples, 8}, DType::f32);
  const T weight = random_leaf({classes, 8}, DType::f32);
  const T target = randint(classes, {samples});
  const auto step = [&](std::int64_t chunk_size) {
    return linear_cross_entropy(x, weight, target, {.chunk_size = chunk_size})
        .backward()[weight]
        .to_vector<float>();
  };
  // The first step tunes, which takes memory of its own.
  step(64);
  set_memory_limit(default_device(), settled_stats().bytes_in_use + samples * classes * 3);
  EXPECT_NO_THROW(step(64));
  EXPECT_THROW(step(samples), OutOfMemory);
  set_memory_limit(default_device(), std::nullopt);
}

TEST_P(LossHead, NamesWhatIsWrong) {
  const T x = randn({4, 3});
  const T weight = randn({5, 3});
  const T target = tensor({0, 1, 2, 7});
  EXPECT_ERROR("a weight [classes, in]", linear_cross_entropy(x, randn({3, 5}), target));
  EXPECT_ERROR("integer classes of shape [4]", linear_cross_entropy(x, weight, randn({4})));
  EXPECT_ERROR("a bias for each of 5",
               linear_cross_entropy(x, weight, target, {.linear_bias = randn({4, 5})}));
  EXPECT_ERROR("chunk size", linear_cross_entropy(x, weight, target, {.chunk_size = -1}));
  EXPECT_ERROR("7", linear_cross_entropy(x, weight, target, {.chunk_size = 2}).item<float>());
}

}  // namespace
}  // namespace kiln::test
