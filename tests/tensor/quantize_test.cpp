#include "kiln/cpu.hpp"
#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Quantized, main_device_names());
KILN_SUITE_ON(QuantizedFusion, (std::vector<std::string>{"cpu", "cuda", "vulkan"}));

using T = Tensor<>;

TEST_P(Quantized, AProductPassesTheGradientToItsOtherFactor) {
  for (const std::int64_t rows : {2, 9}) {
    for (const std::int64_t axis : {0, 1}) {
      const T weight = quantize(sin(arange(15.0)).reshape({3, 5}), axis);
      const T x = cos(arange(3.0 * static_cast<double>(rows))).reshape({rows, 3}).require_grad();
      const auto gradient = [&](const T& factor) { return sum(square(matmul(x, factor))).backward()[x]; };
      EXPECT_TRUE(agrees(gradient(weight), gradient(dequantize(weight)), 1e-5));
    }
  }
}

TEST_P(Quantized, AProductReadsANarrowWeightOfAnySizeInEitherOrder) {
  for (const auto& [depth, columns] : {std::pair{7, 3}, {530, 301}, {1031, 129}}) {
    for (const T& reals : {randn({depth, columns}), randn({columns, depth}).transpose(0, 1)}) {
      for (const std::int64_t rows : {1, 3, 10, 70}) {
        const T x = randn({rows, depth}) / depth;
        for (const T& weight : {quantize(reals), quantize(reals, 1)})
          EXPECT_TRUE(agrees(matmul(x, weight), matmul(x, dequantize(weight)), 1e-4));
        for (const DType half : {DType::f16, DType::bf16}) {
          const T want = matmul(x.to(half).to(DType::f32), reals.to(half).to(DType::f32));
          EXPECT_TRUE(agrees(matmul(x.to(half), reals.to(half)).to(DType::f32), want, 1e-2));
        }
      }
    }
  }
}

TEST_P(Quantized, HasAScaleForTheTensorOrForEachChannel) {
  const T x = tensor({{254.0, -3.2, 1.2}, {0.0, 0.0, 0.0}, {-0.5, 63.5, 10.1}}).require_grad();
  EXPECT_TRUE(holds_about(quantize(x), {254, -4, 2, 0, 0, 0, 0, 64, 10}));
  const T rows = quantize(x, 0);
  EXPECT_TRUE(is_quantized(rows) && !rows.requires_grad() && !is_quantized(dequantize(rows)));
  EXPECT_TRUE(agrees(quantized_values(rows), tensor({{127, -2, 1}, {0, 0, 0}, {-1, 127, 20}}, {DType::i8})));
  EXPECT_TRUE(agrees(quantized_scales(rows), tensor({{2.0}, {0.0}, {0.5}}), 1e-7));
  EXPECT_EQ(quantized_scales(quantize(x, -1)).shape(), Shape(1, 3));
  EXPECT_TRUE(mentions(to_string(rows), "quantized"));
  EXPECT_TRUE(holds_about(quantize(tensor({{nan}, {127.0}}), 0), {nan, 127}));
  EXPECT_EQ(dequantize(quantize(ones({2, 0}), 0)).shape(), Shape(2, 0));
  EXPECT_ERROR("quantize: expected a floating dtype", quantize(arange(3)));
  EXPECT_ERROR("is quantized", rows.require_grad());
  EXPECT_ERROR("is quantized", to_blob(rows));
  EXPECT_ERROR("is not quantized", quantized_values(x));
}

TEST_P(Quantized, TheScalesGoThroughViewsAndTransfers) {
  const T x = quantize(randn({4, 6, 2}), 1);
  const T reals = dequantize(x);
  for (const auto& view : std::initializer_list<T (*)(const T&)>{
           [](const T& y) { return y.permute({1, 2, 0}); },
           [](const T& y) { return y.slice(1, 1, 6, 2)[{1, ellipsis, 0}]; },
           [](const T& y) { return y.reshape({2, 2, 1, 3, 2, 2, 1}); },
           [](const T& y) { return y.reshape({3, 8, 2}); }, [](const T& y) { return y.flatten(); },
           [](const T& y) { return y.expand({2, 4, 6, 2}).slice(2, 0, 0).flatten(); },
           [](const T& y) { return y.to(DType::f64).to(Device("cpu")); }}) {
    EXPECT_TRUE(is_quantized(view(x)));
    EXPECT_TRUE(agrees(view(x), view(reals), 1e-6));
  }
  EXPECT_EQ(quantized_scales(x.reshape({2, 2, 3, 2, 2})).shape(), Shape(1, 1, 3, 2, 1));
  EXPECT_TRUE(is_quantized(to_backend<Cpu>(x)));
}

TEST_P(Quantized, ActsAsItsRealsInOtherOps) {
  const T weight = quantize(randn({6, 5}), 0);
  const T reals = dequantize(weight);
  for (const int rows : {1, 9}) {
    const T x = randn({rows, 5}).require_grad();
    EXPECT_TRUE(agrees(linear(x, weight), linear(x, reals), 1e-5));
    EXPECT_TRUE(agrees(sum(linear(x, weight)).backward()[x], sum(linear(x, reals)).backward()[x], 1e-5));
  }
  EXPECT_TRUE(agrees(matmul(ones({2, 6}), weight), matmul(ones({2, 6}), reals), 1e-5));
  EXPECT_TRUE(agrees(embedding(tensor({5, 0}), weight), embedding(tensor({5, 0}), reals)));
  EXPECT_TRUE(agrees(cat({weight, reals}), cat({reals, reals})));
}

TEST_P(Quantized, AModuleRunsCapturedAndLoadsEitherKind) {
  nn::Linear<> layer(4, 3);
  const StateDict<> plain = nn::state_dict(layer);
  auto run = capture([&](const T& x) { return layer(x); });
  const T x = ones({1, 4});
  for (int round = 0; round < 2; ++round) {
    nn::quantize(layer);
    EXPECT_TRUE(is_quantized(nn::clone(layer).weight.value()) && !is_quantized(layer.bias->value()));
    for (int call = 0; call < 2; ++call) EXPECT_TRUE(agrees(run(x), layer(x), 1e-6));
    nn::init::normal(layer.weight);
    EXPECT_TRUE(agrees(run(x), layer(x), 1e-6));
  }
  nn::quantize(layer);
  optim::Sgd(nn::parameters(layer), {.lr = 1}).step(sum(layer(x)).backward());
  EXPECT_TRUE(agrees(layer.bias->value(), plain.at("bias") - 1, 1e-6));
  nn::load_state_dict(layer, plain);
  EXPECT_TRUE(agrees(layer.weight.value(), plain.at("weight")));
  EXPECT_TRUE(layer.weight.value().requires_grad());
  nn::quantize(layer);
  nn::freeze(layer);
  nn::load_state_dict(layer, plain);
  EXPECT_FALSE(layer.weight.value().requires_grad());
}

TEST_P(QuantizedFusion, NeverHoldsAllTheReals) {
  const T weight = quantize(rand({1 << 13, 1 << 10}), 0);
  const T x = ones({5, 1 << 10});
  T result;
  EXPECT_EQ(cost_of([&] { result = sum(weight * 2, 1); }).allocations, 1);
  const T want = result / 2;
  EXPECT_LE(cost_of([&] { result = linear(x[0], weight); }).allocations, 2);
  EXPECT_TRUE(agrees(result, want, 1e-5));
  if (GetParam() != "cpu") return;

  // The reals would take 32 MiB.
  release_unused_memory(device());
  set_memory_limit(device(), settled_stats().bytes_reserved + (24 << 20));
  const auto error = error_from([&] { EXPECT_TRUE(agrees(linear(x, weight)[4], want, 1e-5)); });
  set_memory_limit(device(), std::nullopt);
  EXPECT_EQ(error, std::nullopt);
}

}  // namespace
}  // namespace kiln::test
