#include <array>
#include <cmath>

#include "support/cases.hpp"
#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"
#include "support/references.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Norms);

using T = Tensor<>;

/// Over `axes`, with the weight and the bias, where given, seen as `affine`.
Array normalized(const Arrays& inputs, const Axes& axes, const Shape& affine, double eps,
                 bool centers = true) {
  const auto mean_of = [&](const Array& x) {
    return fold_rows(
        x, axes, [](const std::vector<double>& row) { return total(row) / static_cast<double>(row.size()); });
  };
  Array y =
      centers ? zip(inputs[0], mean_of(inputs[0]), [](double a, double b) { return a - b; }) : inputs[0];
  const Array variance = mean_of(zip(y, y, [](double a, double b) { return a * b; }));
  const auto term = [&](std::size_t i, double absent) {
    return i < inputs.size() ? Array{affine, inputs[i].values} : Array::filled({}, absent);
  };
  const Array weight = term(1, 1);
  const Array bias = term(2, 0);
  for (const Index& at : Indices(y.shape))
    y[at] = y[at] / std::sqrt(variance[at] + eps) * weight[at] + bias[at];
  return y;
}

TEST_P(Norms, MatchTheirDefinitions) {
  const auto layer = [](Operands& x) { return layer_norm(x[0], {3, 5}, x[1], x[2], {.eps = 0.1}); };
  const auto layer_reference = [](const Arrays& x) { return normalized(x, {1, 2}, {3, 5}, 0.1); };
  check({{"layer_norm", {{{4, 3, 5}}, {{3, 5}}, {{3, 5}}}, layer, layer_reference},
         {"plain layer_norm", {{{4, 3, 5}}}, layer, layer_reference},
         {"rms_norm",
          {{{4, 37}}, {{37}}},
          [](Operands& x) { return rms_norm(x[0], 37, x[1], {.eps = 0.1}); },
          [](const Arrays& x) { return normalized(x, 1, 37, 0.1, false); }},
         {"batch_norm",
          {{{4, 3, 2, 5}}, {{3}}, {{3}}},
          [](Operands& x) { return batch_norm(x[0], {}, {}, x[1], x[2], {.training = true, .eps = 0.1}); },
          [](const Arrays& x) { return normalized(x, {0, 2, 3}, {3, 1, 1}, 0.1); }},
         {"group_norm",
          {{{2, 6, 2, 3}}, {{6}}, {{6}}},
          [](Operands& x) { return group_norm(x[0], 2, x[1], x[2], {.eps = 0.1}); },
          [](Arrays x) {
            x[0].shape = {2, 2, 3, 6};
            return Array{{2, 6, 2, 3}, normalized(x, {2, 3}, {2, 3, 1}, 0.1).values};
          }}},
        Effort::sample);
}

TEST_P(Norms, ALargeMeanDoesNotCancel) {
  const T y = layer_norm(tensor({10000.0, 10001.0, 10002.0, 10003.0}), 4);
  EXPECT_TRUE(is_near(Array::of(y), {{4}, {-1.3416, -0.4472, 0.4472, 1.3416}}, 5e-5));
  EXPECT_TRUE(holds_about(rms_norm(tensor({60000.0, -60000.0}, {DType::f16}), 2), {1, -1}));
}

TEST_P(Norms, ALargeHalfBatchKeepsItsStatisticsThoughItsFirstSampleIsFarOff) {
  const T noise = to_tensor(Rng(1).array({64, 4, 64, 64}));
  const T far_off = where(arange(64).reshape({64, 1, 1, 1}) == 0, 200, 0);
  const T x = (noise + far_off + tensor({0.0, 1000.0, -30.0, 0.0}).reshape({4, 1, 1})).to(DType::f16);
  const auto normalized = [](const T& batch) {
    const Cell<> mean(zeros({4}));
    const Cell<> variance(zeros({4}));
    const T y = batch_norm(batch, mean, variance, {}, {}, {.training = true, .momentum = 1});
    return std::array{Array::of(y), Array::of(mean.value()), Array::of(variance.value())};
  };
  const std::array got = normalized(x);
  const std::array want = normalized(x.to(DType::f32));
  EXPECT_TRUE(is_near(got[0], want[0], tolerance(DType::f16)));
  EXPECT_TRUE(is_near(got[1], want[1], 1e-5));
  EXPECT_TRUE(is_near(got[2], want[2], 1e-3));
}

TEST_P(Norms, TakeABiasAloneAndF32ParametersForAHalfInput) {
  const T bias = tensor({10.0, 20.0}).require_grad();
  const T y = layer_norm(tensor({{1.0, 3.0}, {5.0, 1.0}}, {DType::bf16}), 2, {}, bias, {.eps = 0});
  EXPECT_EQ(y.dtype(), DType::bf16);
  EXPECT_TRUE(holds(y, {9, 21, 11, 19}));
  const T gradient = sum(y).backward()[bias];
  EXPECT_EQ(gradient.dtype(), DType::f32);
  EXPECT_TRUE(holds(gradient, {2, 2}));
}

TEST_P(Norms, BatchNormKeepsRunningStatistics) {
  const nn::Buffer<> mean(zeros({2}));
  const Cell<> variance(ones({2}));
  const T x = tensor({{1.0, 10.0}, {3.0, 30.0}}).require_grad();
  EXPECT_TRUE(holds_about(
      batch_norm(x, mean, variance, {}, {}, {.training = true, .momentum = 0.5, .eps = 0}), {-1, -1, 1, 1}));
  static_cast<void>(batch_norm(zeros({0, 2}), mean, variance, {}, {}, {.training = true}));
  EXPECT_TRUE(holds(mean.value(), {1, 10}));
  EXPECT_TRUE(holds(variance.value(), {1.5, 100.5})) << "the unbiased variance";
  EXPECT_FALSE(variance.value().requires_grad());

  const T y = batch_norm(x, mean, tensor({4.0, 100.0}), tensor({2.0, 3.0}), tensor({1.0, 0.0}), {.eps = 0});
  EXPECT_TRUE(holds_about(y, {1, 0, 3, 6}));
  EXPECT_TRUE(holds_about(sum(y).backward()[x], {1, 0.3, 1, 0.3}));
  EXPECT_TRUE(holds(mean.value(), {1, 10}));
}

TEST_P(Norms, RefuseWhatDoesNotFit) {
  const T x = ones({2, 3});
  EXPECT_ERROR("layer_norm: expected the sizes of one or more last axes of [2, 3], got [2]",
               layer_norm(x, 2));
  EXPECT_ERROR("rms_norm: expected a f32 weight of shape [3], got a f32 one of shape [1]",
               rms_norm(x, 3, ones({1})));
  EXPECT_TRUE(agrees(layer_norm(arange(3), 3), layer_norm(arange(3.0), 3))) << "integers count as f32";
  EXPECT_ERROR("group_norm: cannot divide 3 channels into 2 groups", group_norm(x, 2));
  EXPECT_ERROR("batch_norm: expected both a running mean and a running variance", batch_norm(x, {}, {}));
  EXPECT_ERROR("more than one value for each channel",
               batch_norm(ones({1, 3}), {}, {}, {}, {}, {.training = true}));
  EXPECT_ERROR("must be cells or buffers", batch_norm(x, ones({3}), ones({3}), {}, {}, {.training = true}));
}

KILN_SUITE_ON(FusedNorms, fused_device_names());

TEST_P(FusedNorms, TakeManyLongRows) {
  const T x = to_tensor(Rng(1).array({40, 16400}));
  const T y = layer_norm(x, 16400);
  EXPECT_TRUE(is_near(Array::of(y), Array::of(layer_norm(x.to(Device("cpu-nofusion")), 16400)), 1e-5));
}

TEST_P(FusedNorms, ALayerNormIsOneKernel) {
  const T x = to_tensor(Rng(1).array({64, 96}));
  const T w = to_tensor(Rng(2).array({96}));
  T y;
  EXPECT_EQ(cost_of([&] { y = layer_norm(x, 96, w, w); }).launches, 1);
}

}  // namespace
}  // namespace kiln::test
