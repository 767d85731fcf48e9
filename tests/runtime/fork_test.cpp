// The child of fork works, or gets an error. It never hangs.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "kiln/data.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;

testing::AssertionResult holds_in_child(const std::function<bool()>& claim) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    bool is_true = false;
    if (const auto error = error_from([&] { is_true = claim(); })) std::fputs(error->c_str(), stderr);
    _exit(is_true ? 0 : 1);
  }
  int status = 0;
  if (waitpid(child, &status, 0) == child && status == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the child ended with status " << status;
}

class Forking : public OnDevice {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    GTEST_SKIP() << "the sanitizers' own locks do not survive a fork among threads";
#endif
    OnDevice::SetUp();
  }
};

class ForkingOnHost : public Forking {};
class ForkingOnDevice : public Forking {};
INSTANTIATE_TEST_SUITE_P(, ForkingOnHost, testing::Values("cpu", "cpu-nofusion"), OnDevice::test_suffix);
INSTANTIATE_TEST_SUITE_P(, ForkingOnDevice, testing::Values("general", "cuda", "vulkan", "vulkan-nofusion"),
                         OnDevice::test_suffix);

TEST_P(ForkingOnHost, ALoaderWithWorkersGoesOnOrEnds) {
  std::optional loader = DataLoader(TensorDataset(arange(64)), {.batch_size = 2, .num_workers = 3});
  for (int step = 0; step < 8; ++step) {
    const auto goes_on = [&] { return holds(loader->next()[0], {2.0 * step, 2.0 * step + 1}); };
    ASSERT_TRUE(goes_on());
    EXPECT_TRUE(holds_in_child([&] {
      const bool is_right = holds(loader->next()[0], {2.0 * step + 2, 2.0 * step + 3});
      loader.reset();
      return is_right;
    }));
    EXPECT_TRUE(holds_in_child([&] { return loader.reset(), true; }));
  }
}

TEST_P(ForkingOnHost, WhileOtherThreadsCompute) {
  const nn::Linear<> shared(64, 64);
  const Device device = default_device();
  const auto work = [&] {
    const DeviceGuard guard(device);
    const T noise = randn({512, 64});
    return sum(shared(noise)).backward().contains(shared.weight) && std::abs(mean(noise).item<float>()) < 0.1;
  };
  ASSERT_TRUE(work());
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) work();
    });
  }
  for (int i = 0; i < 30; ++i) ASSERT_TRUE(holds_in_child([&] { return work() && holds_in_child(work); }));
}

TEST_P(ForkingOnDevice, ItIsAnErrorAndTheCpuStillWorks) {
  std::optional x = rand({4}) * 0 + 1;
  ASSERT_TRUE(holds(*x, {1, 1, 1, 1}));
  EXPECT_TRUE(holds_in_child([&] {
    const bool is_refused = mentions(error_from([&] { sum(*x).item<float>(); }), "a child of fork") &&
                            mentions(error_from([] { tensor({1.F}).item<float>(); }), "a child of fork");
    x.reset();
    const DeviceGuard on_cpu(Device("cpu"));
    manual_seed(1);
    return is_refused && sum(rand({4})).item<float>() > 0;
  }));
  EXPECT_TRUE(holds(sum(*x), {4}));
}

}  // namespace
}  // namespace kiln::test
