#include "runtime/stack.hpp"
#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(KeptLayouts, (std::vector<std::string>{"cpu", "general", "cuda", "vulkan"}));

Tensor<> image(std::int64_t channels, std::int64_t size) {
  const Tensor<> pixels = randn({2, size, size, channels});
  sync(default_device());
  return pixels.permute({0, 3, 1, 2});
}

bool is_channels_last(const Tensor<>& x) {
  return detail::runtime::unwrap_array(detail::erase(x))
      .array()
      .layout()
      .is_dense(detail::channels_last(x.rank()));
}

TEST_P(KeptLayouts, ChannelsLastSurvivesTheOpsOfAUNet) {
  const std::vector<std::function<Tensor<>(const Tensor<>&)>> ops{
      [](const Tensor<>& x) { return interpolate(x, {.scale_factor = 2.0}); },
      [](const Tensor<>& x) { return interpolate(x, {.size = 9, .mode = Interpolation::bilinear}); },
      [](const Tensor<>& x) { return pad(x, {1, 2, 3, 0}); },
      [](const Tensor<>& x) { return pad(tanh(x), {1, 2}); },
      [](const Tensor<>& x) { return cat({x.slice(1, 0, 4), x.slice(1, 2)}, 1); },
      [](const Tensor<>& x) { return cat({interpolate(avg_pool2d(x, 2), {.scale_factor = 2.0}), x}, 1); },
      [](const Tensor<>& x) { return silu(group_norm(x, 2)); },
      [](const Tensor<>& x) { return pixel_shuffle(x, 2); },
      [](const Tensor<>& x) { return x.reshape({2, 2, 4, 6, 6}).transpose(1, 2).flatten(1, 2); }};
  const Tensor<> x = image(8, 6);
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const Tensor<> y = ops[i](x);
    EXPECT_TRUE(is_channels_last(y)) << "op " << i;
    EXPECT_TRUE(agrees(y, ops[i](x.to(Device("cpu-nofusion"))), 1e-5)) << "op " << i;
  }
}

TEST_P(KeptLayouts, AnEnlargedImageIsNeverStoredOnItsWayToASum) {
  const Tensor<> coarse = image(4, 3), fine = image(4, 6);
  Tensor<> merged;
  const Cost cost = cost_of([&] { merged = fine + interpolate(coarse, {.scale_factor = 2.0}); });
  EXPECT_EQ(cost.launches, 1);
  EXPECT_TRUE(agrees(merged[{1, 2, 5, 2}], fine[{1, 2, 5, 2}] + coarse[{1, 2, 2, 1}]));
}

// Its largest strides are those of the result, which must not be written over it all the same.
TEST_P(KeptLayouts, ARepeatedTensorIsNotOverwrittenByItsReader) {
  Tensor<> rows = arange(6, {.dtype = DType::f32}).reshape({2, 3}) + 1;
  sync(device());
  EXPECT_TRUE(
      holds(repeat_interleave(std::move(rows), 2, 0) * 2 + 1, {3, 5, 7, 3, 5, 7, 9, 11, 13, 9, 11, 13}));
}

// The image is large enough for the norm to reduce in two steps. A layer norm of each group is the reference.
TEST_P(KeptLayouts, ALargeGroupNormAndItsGradientsAreRight) {
  const Tensor<> x = (image(12, 106) + 50 * randn({12, 1, 1})).require_grad();
  const Tensor<> weight = randn({12}).require_grad(), bias = randn({12}).require_grad();
  const Tensor<> slope = image(12, 106);
  const Tensor<> got = silu(group_norm(x, 4, weight, bias));
  const Tensor<> unit = layer_norm(x.reshape({2, 4, -1}), {3 * 106 * 106}).reshape(x.shape());
  const Tensor<> want = silu(unit * weight.reshape({12, 1, 1}) + bias.reshape({12, 1, 1}));
  EXPECT_TRUE(is_channels_last(got));
  EXPECT_TRUE(agrees(got, want, 1e-4));
  const Gradients ours = got.backward(slope), theirs = want.backward(slope);
  for (const Tensor<>& leaf : {x, weight, bias}) EXPECT_TRUE(agrees(ours[leaf], theirs[leaf], 1e-3));
}

}  // namespace
}  // namespace kiln::test
