#pragma once

#include <gtest/gtest.h>

#include <array>

#include "cuda/compile/compiler.hpp"
#include "kiln/core/error.hpp"
#include "kiln/cuda.hpp"

namespace kiln::detail::cuda {

inline constexpr std::array all_dtypes = {DType::boolean, DType::u8,  DType::i8,   DType::i16, DType::i32,
                                          DType::i64,     DType::f16, DType::bf16, DType::f32, DType::f64};

/// For tests that compile, which takes no GPU.
class NeedsNvrtc : public testing::Test {
 protected:
  void SetUp() override {
    try {
      ASSERT_EQ(target_for(90), Target{90});
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

class NeedsGpu : public testing::Test {
 protected:
  void SetUp() override {
    try {
      device = Cuda::devices().front();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  CudaDevice device;
};

}  // namespace kiln::detail::cuda
