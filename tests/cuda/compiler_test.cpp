#include "cuda/compile/compiler.hpp"

#include <gtest/gtest.h>

#include <filesystem>
#include <future>
#include <string>
#include <vector>

#include "../runtime/scratch_folder.hpp"
#include "fixtures.hpp"

namespace kiln::detail::cuda {
namespace {

std::string kernel_that_stores(int value) {
  return "extern \"C\" __global__ void fill(int* out) { *out = " + std::to_string(value) + "; }";
}

class CudaCompiler : public NeedsNvrtc {
 protected:
  test::ScratchFolder folder;
  runtime::DiskCache cache{folder.path()};
  Compiler compiler{{90}, cache};
};

TEST_F(CudaCompiler, AWarmCacheCompilesNothing) {
  const std::string cubin = compiler.image("fill", kernel_that_stores(1));
  EXPECT_EQ(compiler.compilations(), 1);
  Compiler later({90}, cache);
  EXPECT_EQ(later.image("fill", kernel_that_stores(1)), cubin);
  EXPECT_EQ(later.compilations(), 0);
}

TEST_F(CudaCompiler, TheKeyHoldsTheSourceAndTheArchitecture) {
  const std::string cubin = compiler.image("fill", kernel_that_stores(1));
  EXPECT_NE(compiler.image("fill", kernel_that_stores(2)), cubin);
  EXPECT_NE(Compiler({80}, cache).image("fill", kernel_that_stores(1)), cubin);
}

TEST_F(CudaCompiler, RebuildsATruncatedEntry) {
  const std::string cubin = compiler.image("fill", kernel_that_stores(1));
  const std::filesystem::path file = folder.files().at(0);
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);
  for (int round = 0; round < 2; ++round) EXPECT_EQ(compiler.image("fill", kernel_that_stores(1)), cubin);
  EXPECT_EQ(compiler.compilations(), 2);
}

TEST_F(CudaCompiler, CompilesOnSeveralThreads) {
  std::vector<std::future<std::string>> cubins(4);
  for (int i = 0; i < 4; ++i) {
    cubins[i] =
        std::async(std::launch::async, [&, i] { return compiler.image("fill", kernel_that_stores(i)); });
  }
  for (int i = 0; i < 4; ++i) {
    const std::string cubin = cubins[i].get();
    EXPECT_EQ(compiler.image("fill", kernel_that_stores(i)), cubin);
  }
  EXPECT_EQ(compiler.compilations(), 4);
}

TEST_F(CudaCompiler, AnErrorHoldsTheCompilersMessages) {
  try {
    compiler.image("broken", "__global__ void kernel() { undeclared(); }");
    FAIL() << "it compiled";
  } catch (const Error& error) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "broken(1)", error.what());
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "undeclared", error.what());
  }
  EXPECT_TRUE(folder.files().empty());
}

TEST(CudaTarget, IsMachineCodeForAKnownGpuAndPtxForAnyLaterOne) {
  constexpr std::array cuda_12_4 = {50, 70, 72, 75, 80, 86, 87, 89, 90};
  EXPECT_EQ(target_for(86, cuda_12_4), Target{86});
  EXPECT_EQ(target_for(120, cuda_12_4), (Target{90, true}));
  EXPECT_EQ(target_for(88, cuda_12_4), (Target{80, true}));
  EXPECT_EQ(target_for(70, cuda_12_4), std::nullopt);
  constexpr std::array cuda_12_8 = {75, 80, 86, 87, 89, 90, 100, 101, 120};
  EXPECT_EQ(target_for(103, cuda_12_8), (Target{100, true}));
}

TEST_F(CudaCompiler, PtxHasNoInstructionsOfOneArchitectureAlone) {
  const std::string ptx = Compiler({90, true}, cache).image("fill", kernel_that_stores(1));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, ".target sm_90\n", ptx);
  EXPECT_NE(ptx, compiler.image("fill", kernel_that_stores(1)));
}

}  // namespace
}  // namespace kiln::detail::cuda
