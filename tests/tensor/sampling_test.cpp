#include <cmath>
#include <limits>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Sampling);

using T = Tensor<>;

/// Expects each class's share of the i64 `draws` within five standard deviations of its chance.
void expect_shares(const T& draws, const std::vector<double>& chances) {
  std::vector<double> counts(chances.size());
  for (const std::int64_t draw : draws.to_vector<std::int64_t>()) ++counts.at(draw);
  const auto total = static_cast<double>(draws.numel());
  for (std::size_t i = 0; i < chances.size(); ++i)
    EXPECT_NEAR(counts[i] / total, chances[i], 5 * std::sqrt(chances[i] * (1 - chances[i]) / total)) << i;
}

TEST_P(Sampling, EyeAndLinspace) {
  EXPECT_TRUE(holds(eye(2), {1, 0, 0, 1}));
  EXPECT_EQ(eye(2).dtype(), DType::f32);
  EXPECT_TRUE(holds(eye(2, 3, {.dtype = DType::boolean}), {1, 0, 0, 0, 1, 0}));
  EXPECT_EQ(eye(3, {}).shape(), (Shape{3, 3}));
  EXPECT_EQ(eye(0, 3).shape(), (Shape{0, 3}));
  EXPECT_TRUE(holds(linspace(1, -1, 5), {1, 0.5, 0, -0.5, -1}));
  EXPECT_TRUE(holds(linspace(-5, 5, 4, {.dtype = DType::i64}), {-5, -1, 1, 5}));
  EXPECT_TRUE(holds(linspace(0.1, 0.7, 50, {.dtype = DType::f64})[Slice{.step = 49}], {0.1, 0.7}));
  EXPECT_TRUE(holds(linspace(3, 4, 1), {3}));
  EXPECT_EQ(linspace(3, 4, 0).shape(), Shape{0});
  EXPECT_ERROR("eye: sizes must not be negative", eye(-1));
  EXPECT_ERROR("linspace: sizes must not be negative", linspace(0, 1, -1));
}

TEST_P(Sampling, LikeTakesShapeDtypeAndDevice) {
  const T x = zeros({2, 3}, {.dtype = DType::f16}).require_grad();
  const DeviceGuard elsewhere(Device(GetParam() == "cpu" ? "cpu-nofusion" : "cpu"));
  for (const T& made :
       {zeros_like(x), ones_like(x), full_like(x, 2), rand_like(x), randn_like(x), randint_like(x, 5)}) {
    EXPECT_EQ(made.shape(), x.shape());
    EXPECT_EQ(made.dtype(), x.dtype());
    EXPECT_EQ(made.device(), x.device());
    EXPECT_FALSE(made.requires_grad());
  }
  EXPECT_TRUE(holds(sum(zeros_like(x) + ones_like(x) + full_like(x, 2) + randint_like(x, 4, 5)), {42}));
  EXPECT_EQ(ones_like(x, {.dtype = DType::u8}).dtype(), DType::u8);
  EXPECT_EQ(ones_like(x, {.device = default_device()}).device(), default_device());
}

TEST_P(Sampling, RandintIsUniform) {
  manual_seed(1);
  expect_shares(randint(2, {5000}, {}), {0.5, 0.5});
  expect_shares(randint_like(tensor(std::vector<int>(5000), {.dtype = DType::i64}), 2, {}), {0.5, 0.5});
  expect_shares(randint(-2, 3, {5000}) + 2, {0.2, 0.2, 0.2, 0.2, 0.2});
  // The top bits and the bottom ones both vary.
  const T wide = randint(std::numeric_limits<std::int64_t>::max(), {5000});
  expect_shares(wide >> 61, {0.25, 0.25, 0.25, 0.25});
  expect_shares(wide & 1, {0.5, 0.5});
  EXPECT_ERROR("randint: expected high to exceed low by 1 to 2^63 - 1, got low 2 and high 2",
               randint(2, 2, {1}));
  EXPECT_ERROR("randint: u8 does not hold every integer from 0 to 256",
               randint(257, {1}, {.dtype = DType::u8}));
  EXPECT_ERROR("randint: bf16 does not hold", randint(1000, {1}, {.dtype = DType::bf16}));
}

TEST_P(Sampling, RandpermIsAUniformPermutation) {
  manual_seed(2);
  const T order = randperm(3000);
  EXPECT_TRUE(all(sort(order).values == arange(3000)).item<bool>());
  expect_shares(floor_divide(order[Slice{0, 1000}], 1000), {1. / 3, 1. / 3, 1. / 3});
  EXPECT_FALSE(all(order == randperm(3000)).item<bool>());
  EXPECT_EQ(randperm(0).shape(), Shape{0});
  EXPECT_ERROR("randperm: u8 does not hold", randperm(300, {.dtype = DType::u8}));
}

TEST_P(Sampling, OneSeedGivesTheSameDrawsAsOnTheCpu) {
  const auto draw = [] {
    manual_seed(3);
    return cat({randint(1000, {50}), randperm(50), bernoulli(full({50}, 0.5)).to(DType::i64),
                multinomial(ones({8}), 50, true)})
        .to_vector<std::int64_t>();
  };
  const std::vector<std::int64_t> here = draw();
  const DeviceGuard on_cpu(Device("cpu-nofusion"));
  EXPECT_EQ(here, draw());
}

TEST_P(Sampling, Bernoulli) {
  manual_seed(4);
  const T draws = bernoulli(tensor({0.0, 0.25, 1.0}, {.dtype = DType::bf16}).expand({4000, 3}));
  EXPECT_EQ(draws.dtype(), DType::bf16);
  expect_shares(draws[{{}, 0}], {1, 0});
  expect_shares(draws[{{}, 1}], {0.75, 0.25});
  expect_shares(draws[{{}, 2}], {0, 1});
  for (const double bad : {-0.1, 1.1, nan})
    EXPECT_ERROR("bernoulli: a probability is not in [0, 1]",
                 bernoulli(tensor({0.5, bad})).to_vector<float>());
  EXPECT_ERROR("bernoulli: expected a floating dtype, got i64", bernoulli(tensor({1})));
}

TEST_P(Sampling, Multinomial) {
  manual_seed(5);
  const T weights = tensor({0.0, 1.0, 0.0, 3.0, 4.0, 0.0});
  const std::vector<double> chances{0, 0.125, 0, 0.375, 0.5, 0};
  expect_shares(multinomial(weights, 4000, true), chances);
  expect_shares(multinomial(weights.expand({1000, 6}), 4, true), chances);
  expect_shares(multinomial(ones({1}), 3, true), {1});

  const T draws = multinomial(weights.expand({4000, 6}), 3);
  expect_shares(draws[{{}, 0}], chances);
  expect_shares(draws[{{}, 1}], {0, 0.2, 0, 3. / 56 + 3. / 8, 4. / 56 + 0.3, 0});
  EXPECT_TRUE(all(sort(draws).values == tensor({1, 3, 4})).item<bool>());

  EXPECT_ERROR("multinomial: a row has too few positive weights", multinomial(weights, 4).to_vector<float>());
  EXPECT_ERROR("multinomial: a row has too few positive weights",
               multinomial(zeros({2}), 1, true).to_vector<float>());
  for (const double bad : {-1.0, inf, nan})
    EXPECT_ERROR("multinomial: a weight is negative, infinite or NaN",
                 multinomial(tensor({1.0, bad}), 1).to_vector<float>());
  EXPECT_ERROR("multinomial: cannot draw 7 of 6 classes without replacement", multinomial(weights, 7));
  EXPECT_ERROR("multinomial: expected weights [classes] or [rows, classes]", multinomial(tensor(1.0), 1));
  EXPECT_ERROR("multinomial: expected a positive number of samples, got 0", multinomial(weights, 0));
}

}  // namespace
}  // namespace kiln::test
