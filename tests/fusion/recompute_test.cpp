#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Recomputing, (std::vector<std::string>{"general", "cuda", "vulkan"}));

constexpr std::int64_t size = 512;
constexpr std::int64_t bytes = size * size * 4;

/// Checks how many tensors like its input a function keeps for backward, and its gradient.
void expect_kept(std::int64_t count, const std::function<Tensor<>(const Tensor<>&)>& function) {
  const Tensor<> x = randn({size, size}).require_grad();
  const auto in_use = [] {
    sync(default_device());
    return stats(default_device()).bytes_in_use;
  };
  const std::int64_t before = in_use();
  const Tensor<> loss = mean(function(x));
  EXPECT_EQ((in_use() - before) / bytes, count);

  const Tensor<> plain = x.detach().to(Device("cpu-nofusion")).require_grad();
  EXPECT_TRUE(agrees(loss.backward()[x] * bytes, mean(function(plain)).backward()[plain] * bytes, 1e-4));
}

TEST_P(Recomputing, ANormAndItsActivationKeepOnlyTheirInput) {
  expect_kept(1, [](const Tensor<>& x) { return square(gelu(layer_norm(cumsum(x, 0), {size}))); });
}

TEST_P(Recomputing, AGateKeepsOnlyItsTwoInputs) {
  expect_kept(2, [](const Tensor<>& x) { return silu(cumsum(x, 0) / 16) * cumsum(x, 1); });
}

TEST_P(Recomputing, TheSumOfTwoNormsIsKept) {
  expect_kept(3, [](const Tensor<>& x) {
    return sin(layer_norm(cumsum(x, 0), {size}) + layer_norm(cumsum(x, 1), {size}));
  });
}

TEST_P(Recomputing, AValueIsKeptIfItsSourcesAreLarger) {
  expect_kept(1, [](const Tensor<>& x) { return sin((cumsum(x, 0) + cumsum(x, 1)) / 16); });
}

TEST_P(Recomputing, GatheredRowsAreNotKeptForTheGradientOfTheirWeights) {
  expect_kept(0, [](const Tensor<>& x) {
    const Tensor<> index = arange(4 * size, {.device = x.device()}) % size;
    return index_select(x, 0, index) * index_select(x.select(1, 0), 0, index).unsqueeze(1);
  });
}

TEST_P(Recomputing, TwoGroupsBothComputeAValueThatIsNoSmallerThanItsSource) {
  const Tensor<> x = randn({size, size});
  Tensor<> rows, columns;
  const Profile profile = record_profile(device(), [&] {
    const Tensor<> y = exp(x) + 1;
    rows = sum(y, 1);
    columns = sum(y, 0);
  });
  double traffic = 0;
  for (const Profile::Kernel& kernel : profile.kernels) traffic += kernel.bytes;
  EXPECT_LT(traffic, 2.1 * bytes);
  const Tensor<> stored = exp(x.to(Device("cpu-nofusion"))) + 1;
  EXPECT_TRUE(agrees(rows, sum(stored, 1), 1e-5));
  EXPECT_TRUE(agrees(columns, sum(stored, 0), 1e-5));
}

}  // namespace
}  // namespace kiln::test
