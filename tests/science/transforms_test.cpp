#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;

KILN_SUITE_ON(Transforms, main_device_names());

TEST_P(Transforms, NestInAnyOrder) {
  const auto f = [](const T& x) { return sum(x * x * x) + x[0] * x[1]; };
  const T x = tensor({1.f, 2.f});
  const std::vector<double> second{6, 1, 1, 12};
  EXPECT_TRUE(holds(hessian(f)(x), second));
  EXPECT_TRUE(holds(jacobian(jacfwd(f))(x), second));
  EXPECT_TRUE(holds(jacfwd(jacfwd(f))(x), second));
  EXPECT_TRUE(holds(vmap(jacobian(grad(f)))(x.unsqueeze(0)), second));
  EXPECT_TRUE(holds(grad([&](const T& rows) { return sum(vmap(f)(rows)); })(x.unsqueeze(0)), {5, 13}));
  EXPECT_TRUE(holds(vjp(f, x).second(tensor(2.f)), {10, 26}));
}

TEST_P(Transforms, AnInnerDerivativeTakesAnOuterArgumentAsAConstant) {
  const auto outer = [](const T& x) { return x * grad([&](const T& y) { return x + y; })(x); };
  EXPECT_TRUE(holds(grad(outer)(tensor(3.f)), {1}));
  EXPECT_TRUE(holds(jvp(outer, tensor(3.f), tensor(1.f)).second, {1}));
}

TEST_P(Transforms, BackwardReachesWhatTheFunctionUses) {
  const T w = tensor(2.f).require_grad();
  const T slopes = vmap(grad([&](const T& x) { return w * x * x; }))(tensor({1.f, 3.f}));
  EXPECT_TRUE(holds(sum(slopes).backward()[w], {8}));
}

TEST_P(Transforms, LaunchesDoNotGrowWithTheBatch) {
  const nn::Linear<> layer(4, 3);
  const auto launches = [&](std::int64_t batch) {
    const T x = to_tensor(Rng(1).array({batch, 4}));
    const std::int64_t before = settled_stats().kernels_launched;
    const T slopes = vmap(grad([&](const T& row) { return sum(tanh(layer(row))); }))(x);
    return settled_stats().kernels_launched - before;
  };
  launches(2);
  EXPECT_LE(launches(64), launches(2) + 1);
}

TEST_P(Transforms, RandomNumbersUnderVmapNeedAChoice) {
  const auto noisy = [](const T& x) { return x + rand_like(x); };
  EXPECT_ERROR("randomness", vmap(noisy)(zeros({2})));
  EXPECT_TRUE(holds(diff(vmap(noisy, {.randomness = Randomness::same})(zeros({2}))) == 0, {1}));
  EXPECT_TRUE(holds(diff(vmap(noisy, {.randomness = Randomness::different})(zeros({2}))) == 0, {0}));
}

}  // namespace
}  // namespace kiln::test
