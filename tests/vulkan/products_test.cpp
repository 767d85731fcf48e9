#include "vulkan/products.hpp"

#include <functional>
#include <vector>

#include "core/scoped_value.hpp"
#include "fixtures.hpp"
#include "support/array.hpp"
#include "support/checks.hpp"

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

void expect_as_on_cpu(const Function& function, const Shape& left, const Shape& right, DType dtype) {
  Rng rng(2);
  const Array a = rounded(rng.array(left), dtype);
  const Array b = rounded(rng.array(right), dtype);
  const std::vector<Array> got = run(function, a, b, dtype, dtype);
  const DeviceGuard on_cpu(Device("cpu"));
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
    const auto tilings = tilings_for(detail::vulkan::find_gpus().front().capabilities, dtype);
    ASSERT_GE(tilings.size(), 2);
    for (const Tiling& tiling : tilings) {
      SCOPED_TRACE(testing::Message() << dtype << " in tiles of " << Shape(tiling.m, tiling.n, tiling.k));
      const detail::ScopedValue<std::optional<Tiling>> forced(detail::vulkan::forced_tiling, tiling);
      test();
    }
  }
};

TEST_F(ProductsOnVulkan, EveryTilingMultipliesMatrices) {
  const Function product = [](const Tensor<>& a, const Tensor<>& b) { return matmul(a, b); };
  for (const DType dtype : {DType::f32, DType::f16}) {
    with_every_tiling(dtype, [&] { expect_as_on_cpu(product, {2, 264, 72}, {2, 72, 136}, dtype); });
  }
  with_every_tiling(DType::f16, [&] { expect_as_on_cpu(product, {131, 67}, {67, 133}, DType::f16); });
}

TEST_F(ProductsOnVulkan, EveryTilingConvolves) {
  const Function convolve = [](const Tensor<>& x, const Tensor<>& weight) {
    return conv2d(x, weight, {}, {.stride = {2, 3}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2});
  };
  with_every_tiling(DType::f16,
                    [&] { expect_as_on_cpu(convolve, {3, 16, 15, 20}, {48, 8, 3, 2}, DType::f16); });
}

TEST_F(ProductsOnVulkan, LongSumsAreCutIntoParts) {
  const Function layer = [](const Tensor<>& x, const Tensor<>& weight) {
    return relu(linear(x, weight, weight.select(1, 0)));
  };
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::f64}) {
    expect_as_on_cpu(layer, {2, 3, 9001}, {5, 9001}, dtype);
  }
  const Function convolve = [](const Tensor<>& x, const Tensor<>& weight) {
    return conv1d(x, weight, {}, {.stride = 2, .padding = 1});
  };
  expect_as_on_cpu(convolve, {4, 3, 3001}, {4, 3, 3}, DType::f32);
  expect_as_on_cpu(convolve, {1, 400, 5}, {400, 400, 3}, DType::f32);
}

TEST_F(ProductsOnVulkan, HalvesAccumulateInF32) {
  // In f16 the sum would stop growing at 2048.
  const Tensor<> x = ones({32, 6000}, {.dtype = DType::f16});
  EXPECT_TRUE(all(matmul(x, x.transpose(0, 1)) == 6000).item<bool>());
}

TEST(Divisor, DividesEveryNumberThatAShaderCounts) {
  Rng rng(5);
  constexpr std::int64_t largest = (std::int64_t{1} << 31) - 1;
  for (int trial = 0; trial < 100'000; ++trial) {
    const std::int64_t divisor = rng.integer(1, largest >> rng.integer(0, 30));
    const std::int64_t multiple = rng.integer(1, largest / divisor) * divisor;
    for (const std::int64_t number : {multiple - 1, multiple, largest}) {
      const std::int64_t high = number * detail::vulkan::Divisor(divisor).multiplier >> 32;
      ASSERT_EQ((high + number) >> std::bit_width(static_cast<std::uint64_t>(divisor - 1)), number / divisor);
    }
  }
}

}  // namespace
}  // namespace kiln::test
