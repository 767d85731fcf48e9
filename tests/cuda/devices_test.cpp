#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "fixtures.hpp"
#include "support/engines.hpp"

namespace kiln::detail::cuda {
namespace {

using CudaDevicesOnGpu = NeedsGpu;

/// Empty if there is no error.
std::string error_of(const std::function<void()>& call) {
  try {
    call();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(CudaDevices, AreNamedByIndex) {
  EXPECT_EQ(Cuda::name({}), "cuda:0");
  EXPECT_EQ(Cuda::name({3}), "cuda:3");
}

TEST(CudaDevices, WithNoneEveryUseNamesTheCause) {
  const std::string cause = error_of([] { Cuda::devices(); });
  if (cause.empty()) GTEST_SKIP() << "a GPU is present";
  EXPECT_TRUE(cause.starts_with("cuda: ")) << cause;
  EXPECT_TRUE(cause.find("driver") != std::string::npos || cause.find("NVRTC") != std::string::npos) << cause;
  EXPECT_EQ(error_of([] { Cuda::devices(); }), cause);
  EXPECT_EQ(error_of([] { test::engine_of<Cuda>({}); }), cause);
}

TEST_F(CudaDevicesOnGpu, ABadIndexListsThosePresent) {
  for (const int index : {-1, 1000}) {
    const std::string error = error_of([&] { test::engine_of<Cuda>({index}); });
    EXPECT_PRED_FORMAT2(testing::IsSubstring, Cuda::name(device), error);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "got " + Cuda::name({index}), error);
  }
}

TEST_F(CudaDevicesOnGpu, EachHasOneEngine) {
  EXPECT_EQ(&test::engine_of<Cuda>(device), &test::engine_of<Cuda>(device));
}

}  // namespace
}  // namespace kiln::detail::cuda
