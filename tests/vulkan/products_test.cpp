#include <functional>
#include <vector>

#include "fixtures.hpp"
#include "support/array.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/tuning.hpp"
#include "vulkan/matmul/tiling.hpp"

namespace kiln::test {
namespace {

using detail::vulkan::Tiling;
using Function = std::function<Tensor<>(const Tensor<>&, const Tensor<>&)>;

/// The result and both gradients.
std::vector<Array> run(const Function& function, const Array& a, const Array& b, DType dtype,
                       DType rounding) {
  const Tensor<> left = to_tensor(a, dtype).require_grad();
  const Tensor<> right = to_tensor(b, dtype).require_grad();
  const Tensor<> result = function(left, right);
  const Gradients gradients =
      result.backward(to_tensor(rounded(Rng(3).array(result.shape()), rounding), dtype));
  return {Array::of(result), Array::of(gradients[left]), Array::of(gradients[right])};
}

void expect_general_results(const Function& function, const Shape& left, const Shape& right, DType dtype) {
  Rng rng(2);
  const Array a = rounded(rng.array(left), dtype);
  const Array b = rounded(rng.array(right), dtype);
  const std::vector<Array> got = run(function, a, b, dtype, dtype);
  const DeviceGuard general(device_named("general"));
  const std::vector<Array> want = run(function, a, b, DType::f64, dtype);
  for (std::size_t i = 0; i < got.size(); ++i) {
    EXPECT_TRUE(is_near(got[i], want[i], tolerance(dtype))) << left << right << ", tensor " << i;
  }
}

class ProductsOnVulkan : public NeedsVulkan {
 protected:
  /// Runs `test` with each tiling that the device has, since small problems would only meet the smallest.
  static void with_every_tiling(DType dtype, const std::function<void()>& test) {
    const DeviceGuard guard(Device("vulkan-nofusion"));
    const detail::vulkan::Capabilities device = detail::vulkan::find_gpus().front().capabilities;
    const auto tilings = tilings_for(device, dtype);
    ASSERT_GE(tilings.size(), 2);
    for (const Tiling& tiling : tilings) {
      SCOPED_TRACE(testing::Message() << dtype << " in tiles of " << Shape(tiling.m, tiling.n, tiling.k));
      const std::string tile = name_of(tiling, device, dtype);
      const Forced product(TunedOp::matmul, "tiles/" + tile);
      const Forced forward(TunedOp::conv, "tiles/" + tile);
      const Forced data_grad(TunedOp::conv_data_grad, "phases/tiles/" + tile);
      const Forced weight_grad(TunedOp::conv_weight_grad, "tiles/" + tile);
      test();
    }
  }
};

TEST_F(ProductsOnVulkan, EveryTilingMultipliesMatrices) {
  const Function product = [](const Tensor<>& a, const Tensor<>& b) { return matmul(a, b); };
  std::vector dtypes{DType::f32, DType::f16};
  if (detail::vulkan::find_gpus().front().capabilities.has_matrix_unit_for(DType::bf16))
    dtypes.push_back(DType::bf16);
  for (const DType dtype : dtypes) {
    with_every_tiling(dtype, [&] { expect_general_results(product, {2, 264, 72}, {2, 72, 136}, dtype); });
  }
  with_every_tiling(DType::f16, [&] { expect_general_results(product, {131, 67}, {67, 133}, DType::f16); });
}

TEST_F(ProductsOnVulkan, EveryTilingConvolves) {
  const Function convolve = [](const Tensor<>& x, const Tensor<>& weight) {
    return conv2d(x, weight, {}, {.stride = {2, 3}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2});
  };
  with_every_tiling(DType::f16,
                    [&] { expect_general_results(convolve, {3, 16, 15, 20}, {48, 8, 3, 2}, DType::f16); });
}

TEST_F(ProductsOnVulkan, LongSumsAreCutIntoParts) {
  const Function layer = [](const Tensor<>& x, const Tensor<>& weight) {
    return relu(linear(x, weight, weight.select(1, 0)));
  };
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::f64}) {
    expect_general_results(layer, {2, 3, 9001}, {5, 9001}, dtype);
  }
  const Function convolve = [](const Tensor<>& x, const Tensor<>& weight) {
    return conv1d(x, weight, {}, {.stride = 2, .padding = 1});
  };
  expect_general_results(convolve, {4, 3, 3001}, {4, 3, 3}, DType::f32);
  expect_general_results(convolve, {1, 400, 5}, {400, 400, 3}, DType::f32);
}

TEST_F(ProductsOnVulkan, HalvesAreRoundedToTheNearestEven) {
  // Two ties, a sum that overflows and one that is subnormal.
  const Array a{{4, 2}, {2048, 1, 2048, 3, 65504, 16, 0x1p-14, -0x1p-24}};
  EXPECT_TRUE(
      is_near(Array::of(matmul(to_tensor(a, DType::f16), ones({2, 4}, {.dtype = DType::f16}))[{Slice{}, 3}]),
              {{4}, {2048, 2052, inf, 0x3FFp-24}}, 0));
}

TEST_F(ProductsOnVulkan, HalvesAccumulateInF32) {
  // In f16 the sum would stop growing at 2048.
  const Tensor<> x = ones({32, 6000}, {.dtype = DType::f16});
  EXPECT_TRUE(all(matmul(x, x.transpose(0, 1)) == 6000).item<bool>());
}

}  // namespace
}  // namespace kiln::test
