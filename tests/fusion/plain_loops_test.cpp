#include <thread>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(PlainLoops, (std::vector<std::string>{"cuda"}));

/// The weight after a loop whose batch, scale and branch change now and then.
Tensor<> trained(const Tensor<>& start, const Tensor<>& batches) {
  const Tensor<> data = batches.to(default_device());
  Tensor<> weight = start.to(default_device());
  for (int step = 0; step < 60; ++step) {
    const Tensor<> tracked = weight.detach().require_grad();
    Tensor<> x = data[step / 20];
    for (int layer = 0; layer < 6; ++layer)
      x = tanh(matmul(x, tracked)) * (layer == 3 && step > 45 ? 0.5 : 1.0);
    const Tensor<> loss = mean(square(step % 7 == 6 ? x - 1 : x));
    weight = weight - 0.1 * loss.backward()[tracked];
    sync(default_device());
  }
  return weight;
}

TEST_P(PlainLoops, BecomeGraphsAndFollowEveryChange) {
  const Tensor<> start = randn({16, 16}) / 4;
  const Tensor<> batches = randn({3, 8, 16});
  const Tensor<> want = [&] {
    const DeviceGuard guard{Device("cpu-nofusion")};
    return trained(start, batches);
  }();
  const Device device = default_device();
  const std::int64_t before = stats(device).graphs_launched;
  EXPECT_TRUE(agrees(trained(start, batches), want, 1e-3));
  EXPECT_GT(stats(device).graphs_launched - before, 20);

  std::vector<Tensor<>> results(4);
  std::vector<std::jthread> threads;
  threads.reserve(results.size());
  for (Tensor<>& result : results) {
    threads.emplace_back([&] {
      const DeviceGuard guard{device};
      result = trained(start, batches);
    });
  }
  threads.clear();
  for (const Tensor<>& result : results) EXPECT_TRUE(agrees(result, want, 1e-3));
}

}  // namespace
}  // namespace kiln::test
