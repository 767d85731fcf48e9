#include "fixtures.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

using AttentionOnVulkan = NeedsVulkan;

void expect_no_scores(DType dtype) {
  if (!detail::vulkan::find_gpus().front().capabilities.has_matrix_unit_for(dtype))
    GTEST_SKIP() << "no cooperative matrices of " << dtype;
  const Device device = default_device();
  const Tensor<> x = randn({1, 2, 4096, 16}, {.dtype = dtype}).require_grad();
  release_unused_memory(device);
  // The scores would take 64 MiB.
  set_memory_limit(device, stats(device).bytes_reserved + (48 << 20));
  const auto error = error_from([&] {
    const Tensor<> y = scaled_dot_product_attention(x, x, x, {.dropout_p = 0.1, .is_causal = true});
    EXPECT_TRUE(all(isfinite(sum(y).backward()[x])).item<bool>());
  });
  set_memory_limit(device, std::nullopt);
  EXPECT_EQ(error, std::nullopt);
}

TEST_F(AttentionOnVulkan, StoresNoScoresInF16) { expect_no_scores(DType::f16); }
TEST_F(AttentionOnVulkan, StoresNoScoresInBf16) { expect_no_scores(DType::bf16); }

}  // namespace
}  // namespace kiln::test
