#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(WholeSequences, (std::vector<std::string>{"cpu", "cuda", "vulkan"}));

/// The output, the last states, and the gradients of the input, the first states and the weights.
template <class Layer>
std::vector<Array> passes(const Layer& layer, const Array& sequence, const Array& state, DType dtype) {
  const Tensor<> x = to_tensor(sequence, dtype).require_grad();
  const Tensor<> h = to_tensor(state, dtype).require_grad(), c = (h.detach() * -0.5).require_grad();
  std::vector<Tensor<>> results;
  if constexpr (std::same_as<Layer, nn::Lstm<>>) {
    const auto [output, last_h, last_c] = layer(x, h, c);
    results = {output, last_h, last_c};
  } else {
    const auto [output, last_h] = layer(x, h);
    results = {output, last_h};
  }
  Tensor<> loss = zeros({});
  for (const Tensor<>& result : results) loss = loss + sum(sin(result.to(DType::f32) + 1));
  const Gradients gradients = loss.backward();
  for (const Tensor<>& leaf : {x, h, c}) {
    if (gradients.contains(leaf)) results.push_back(gradients[leaf]);
  }
  for (const auto& [name, weight] : nn::named_parameters(layer)) results.push_back(gradients[weight.value()]);
  std::vector<Array> read;
  read.reserve(results.size());
  for (const Tensor<>& result : results) read.push_back(Array::of(result));
  return read;
}

template <class Layer>
void expect_as_in_f64(std::int64_t steps, std::int64_t batch, std::int64_t size, DType dtype) {
  const Layer layer(8, size, {.bidirectional = true, .dtype = dtype});
  Rng rng(batch);
  const Array x = rounded(rng.array({steps, batch, 8}), dtype),
              h = rounded(rng.array({2, batch, size}, -1, 1), dtype);
  const std::vector<Array> got = passes(layer, x, h, dtype);

  const DeviceGuard guard{Device("cpu-nofusion")};
  Layer exact = layer;
  nn::to(exact, default_device());
  nn::to(exact, DType::f64);
  const std::vector<Array> want = passes(exact, x, h, DType::f64);
  ASSERT_EQ(got.size(), want.size());
  for (std::size_t i = 0; i < want.size(); ++i)
    EXPECT_TRUE(is_near(got[i], want[i], dtype == DType::f16 ? 4e-3 : 3e-2))
        << "size " << size << ", batch " << batch << ", value " << i;
}

TEST_P(WholeSequences, HalfLayersAgreeWithF64) {
  expect_as_in_f64<nn::Lstm<>>(19, 3, 32, DType::f16);
  expect_as_in_f64<nn::Gru<>>(5, 21, 96, DType::bf16);
  if (GetParam() == "cpu" || device().info().hardware.starts_with("llvmpipe")) return;
  expect_as_in_f64<nn::Gru<>>(6, 21, 80, DType::f16);
  expect_as_in_f64<nn::Lstm<>>(7, 18, 48, DType::bf16);
  // These give a block of CUDA's kernel several tiles of samples, and a warp several batches of chunks.
  expect_as_in_f64<nn::Lstm<>>(3, 100, 576, DType::f16);
  expect_as_in_f64<nn::Gru<>>(1, 130, 512, DType::f16);
}

TEST_P(WholeSequences, AStepIsOneProductAndOneKernelAtMost) {
  const DType dtype = GetParam() == "cuda" ? DType::f16 : DType::f32;
  const nn::Lstm<> layer(8, 32, {.dtype = dtype});
  const auto launches = [&](std::int64_t steps) {
    const Tensor<> x = ones({steps, 2, 8}, {.dtype = dtype});
    Gradients gradients;
    return cost_of([&] { gradients = sum(layer(x).output).backward(); }).launches;
  };
  // A few more launches join the steps' results.
  const std::int64_t few = launches(32);
  EXPECT_LE(launches(64) - few, GetParam() == "cuda" ? 0 : 32 * 4 + 20);
}

TEST(WholeSequence, HasSecondDerivatives) {
  const DeviceGuard guard{Device("cpu")};
  const nn::RecurrentOptions<> options{.bidirectional = true, .dtype = DType::f64};
  const nn::Lstm<> lstm(2, 2, options);
  const nn::Gru<> gru(4, 2, options);
  const auto slope = [&](const Tensor<>& x) {
    return sum(square(gru(lstm(x).output).output)).backward({.create_graph = true})[x];
  };
  const Tensor<> x = randn({3, 1, 2}, {.dtype = DType::f64}), direction = randn_like(x);
  const Tensor<> tracked = x.require_grad();
  const Tensor<> difference =
      slope((x + 1e-5 * direction).require_grad()) - slope((x - 1e-5 * direction).require_grad());
  EXPECT_TRUE(agrees(slope(tracked).backward(direction)[tracked], difference / 2e-5, 1e-7));
}

}  // namespace
}  // namespace kiln::test
