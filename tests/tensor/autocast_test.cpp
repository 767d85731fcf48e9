#include <thread>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(MixedPrecision, main_device_names());

using T = Tensor<>;
constexpr DType bf16 = DType::bf16;

TEST(AutocastLists, ArePyTorchs) {
  const DeviceGuard on_cpu(Device("cpu"));
  const T x = ones({2, 2, 2});
  const T half = x.to(bf16);
  const T classes = zeros({2, 2}, {DType::i64});
  const Autocast autocast;
  for (const T& y :
       {matmul(x, half), linear(x, x[0], x[0][0]), conv1d(x, x), conv_transpose1d(half, x),
        prelu(half, x[0][0]), einsum("aij,ajk", {x, x}), scaled_dot_product_attention(x, half, x), relu(half),
        half + half, mean(half), softmax(x, 0, bf16), nn::Lstm<>(2, 2)(x).output,
        nn::MultiheadAttention<>(2, 1)(x), nn::BatchNorm1d<>(2)(half)})
    EXPECT_EQ(y.dtype(), bf16);
  for (const T& y : {exp(half), log(half), pow(half, 2), square(half), rsqrt(half), softplus(half), sum(half),
                     cumsum(half, 0), softmax(half, 0), log_softmax(half, 0), layer_norm(half, {2}, x[0][0]),
                     group_norm(half, 1), mse_loss(half, half), cross_entropy(half, classes),
                     nll_loss(half, classes), half + x})
    EXPECT_EQ(y.dtype(), DType::f32);
  EXPECT_EQ(matmul(x.to(DType::f64), x.to(DType::f64)).dtype(), DType::f64);
  EXPECT_EQ(matmul(classes, classes).dtype(), DType::i64);
  {
    const Autocast off(bf16, false);
    EXPECT_EQ(matmul(x, x).dtype(), DType::f32);
  }
  std::thread([] { EXPECT_EQ(autocast_dtype(), std::nullopt); }).join();
  EXPECT_ERROR("Autocast: expected bf16 or f16, got f32", Autocast(DType::f32));
  EXPECT_EQ(autocast_dtype(), bf16);
}

TEST_P(MixedPrecision, CapturesAndCheckpointsKeepToTheirScope) {
  const T x = tensor({{1.001}}).require_grad();
  const auto product = [](const T& y) { return matmul(y, y).to(DType::f32); };
  auto captured = capture(product);
  T later;
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(holds_about(captured(x), {1.002001}));
    const T plain = product(x);
    const Autocast autocast;
    EXPECT_TRUE(holds(captured(x), {1}));
    EXPECT_TRUE(holds_about(plain.backward()[x], {2.002}));
    later = checkpoint(product, x);
  }
  EXPECT_TRUE(agrees(later.backward()[x], tensor({{2.0}})));
}

TEST_P(MixedPrecision, GradientsAreF32ForEveryReader) {
  const Cell<> weight(tensor({{1.F}}).require_grad());
  const auto gradients_for = [&](float input, const BackwardOptions& options = {}) {
    const Autocast autocast;
    return matmul(weight.value(), tensor({{input}})).backward(options);
  };
  EXPECT_TRUE(agrees(gradients_for(3)[weight], tensor({{3.F}}), 0));
  EXPECT_TRUE(agrees(gradients_for(3, {.create_graph = true})[weight], tensor({{3.F}}), 0));

  // None of these results is a bf16.
  Gradients gradients = gradients_for(256);
  gradients += gradients_for(1);
  EXPECT_TRUE(holds(gradients[weight], {257}));
  gradients += gradients_for(2);
  EXPECT_TRUE(holds(gradients[weight], {259}));
  gradients = gradients_for(1);
  gradients *= 257;
  EXPECT_TRUE(holds(gradients[weight], {257}));
  gradients = gradients_for(512);
  clip_grad_value(gradients, std::vector{weight}, 257);
  EXPECT_TRUE(holds(gradients[weight], {257}));
  optim::Sgd(std::vector{weight}, {.lr = 257}).step(gradients_for(3));
  EXPECT_TRUE(agrees(weight.value(), tensor({{-770.F}}), 0));
}

TEST_P(MixedPrecision, AGradientFromBeforeAChangeOfDTypeIsRefused) {
  const Cell<> weight(tensor({{1.F}}).require_grad());
  optim::Sgd optimizer(std::vector{weight}, {.lr = 1});
  const Autocast autocast;
  const Gradients of_f32 = matmul(weight.value(), ones({1, 1})).backward();
  weight.set(ones({1, 1}, {.dtype = DType::bf16}));
  EXPECT_ERROR("the gradient is f32, but its parameter has since become bf16", optimizer.step(of_f32));
  const Gradients of_bf16 = matmul(weight.value(), ones({1, 1})).backward();
  weight.set(ones({1, 1}));
  EXPECT_ERROR("the gradient is bf16, but its parameter has since become f32", optimizer.step(of_bf16));
  EXPECT_TRUE(holds(weight.value(), {1}));
}

TEST_P(MixedPrecision, TheScalerKeepsSmallGradientsAndSkipsOverflows) {
  const Cell<> weight(tensor({{1.0}}).require_grad());
  optim::Sgd optimizer(std::vector{weight}, {.lr = 1 << 28, .momentum = 0.5});
  optim::GradScaler scaler({.init_scale = 1 << 12, .growth_interval = 2});
  const auto loss_for = [&](const T& factor) {
    const Autocast autocast(DType::f16);
    return sum(matmul(weight.value(), ones({1, 1}))) * factor;
  };
  const T tiny = tensor(0x1p-30);
  EXPECT_TRUE(holds(loss_for(tiny).backward()[weight], {0}));

  auto step = capture([&](const T& first, const T& second) {
    Gradients gradients = scaler.backward(loss_for(first));
    gradients += scaler.backward(loss_for(second));
    clip_grad_value(gradients, std::vector{weight}, 1);
    optimizer.step(gradients);
  });
  step(tiny, tiny);
  EXPECT_TRUE(holds(weight.value(), {0.5}));
  EXPECT_EQ(scaler.scale(), 1 << 13);
  step(tiny, tensor(100.0));
  EXPECT_TRUE(holds(weight.value(), {0.5}));
  EXPECT_TRUE(holds(optimizer.state(weight).at("step").value(), {1}));
  EXPECT_EQ(scaler.scale(), 1 << 12);
  step(tiny, tiny);
  EXPECT_TRUE(holds(weight.value(), {-0.25}));
}

}  // namespace
}  // namespace kiln::test
