// What GPUs other than the one at hand lack or need, through altered devices and made-up descriptions.
#include <cstdlib>

#include "fixtures.hpp"
#include "kiln/ir.hpp"
#include "support/checks.hpp"
#include "support/fresh_process.hpp"
#include "vulkan/api/features.hpp"
#include "vulkan/api/memory_types.hpp"
#include "vulkan/matmul/tiling.hpp"

namespace kiln::test {
namespace {

using detail::vulkan::Capabilities;
using detail::vulkan::Gpu;
using T = Tensor<>;
using OtherGpusOnVulkan = NeedsVulkan;

TEST_F(OtherGpusOnVulkan, OnlyAnF64TensorNeedsF64) {
  const auto draws = [] {
    manual_seed(1);
    return std::vector{arange(-1.0, 1e4, 0.1), linspace(-1, 1, 21), linspace(0, 9, 4, {.dtype = DType::i32}),
                       arange(0.5, 4.0, {.dtype = DType::f16}),
                       multinomial(tensor({{1.F, 0.F, 3.F}, {1e-20F, 2e-20F, 0.F}}), 100, true)};
  };
  const std::vector<T> want = [&] {
    const DeviceGuard cpu(Device("cpu"));
    return draws();
  }();
  const DeviceGuard guard(
      new_vulkan_device([](Capabilities& gpu) { gpu.features.float64 = false; }, {}, true));
  const std::vector<T> got = draws();
  for (std::size_t i = 0; i < want.size(); ++i) EXPECT_TRUE(holds(got[i], want[i].to_vector<double>())) << i;

  auto shifted = capture([](const T& x) { return x + linspace(0, 1, 3); });
  for (int call = 0; call < 4; ++call)
    EXPECT_TRUE(holds(shifted(ones({3}) * call), {1.0 * call, call + 0.5, call + 1.0}));
}

TEST_F(OtherGpusOnVulkan, AModelTrainsWithEveryOptionalFeatureOff) {
  in_fresh_process([] {
    setenv("KILN_VULKAN_DISABLE",
           "shaderFloat64,shaderBufferInt64Atomics,shaderSharedInt64Atomics,shaderBufferFloat32AtomicAdd,"
           "storageBuffer8BitAccess,storageBuffer16BitAccess,computeFullSubgroups,subgroupSizeControl,"
           "cooperativeMatrixKHR,cooperativeMatrixNV",
           1);
    const DeviceGuard guard(new_vulkan_device({}, {}, true));
    EXPECT_ERROR("shaderFloat64", (ones({1}, {.dtype = DType::f64}) + 1).item<double>());
    nn::Sequential<> net{nn::Linear<>{2, 32}, nn::Tanh{}, nn::Linear<>{32, 1}};
    optim::AdamW optimizer(nn::parameters(net), {.lr = 1e-2});
    T loss;
    for (int step = 0; step < 150; ++step) {
      const T x = randn({64, 2});
      loss = mse_loss(net(x), amax(x, 1, true));
      optimizer.step(loss.backward());
    }
    EXPECT_LT(loss.item<double>(), 0.1);
  });
}

TEST_F(OtherGpusOnVulkan, OneWithoutI64SaysWhyAutoPassesItOver) {
  Gpu gpu = detail::vulkan::find_gpus().front();
  EXPECT_EQ(gpu.limitation(), "");
  gpu.capabilities.features = without(gpu.capabilities.features, "shaderInt64");
  EXPECT_TRUE(mentions(gpu.limitation(), "shaderInt64"));
  EXPECT_ERROR("got 'shaderInt128'", without(gpu.capabilities.features, "shaderInt64,shaderInt128"));
}

TEST_F(OtherGpusOnVulkan, AtomicsOnBuffersNeedNoneOnWorkgroupMemory) {
  const DeviceGuard guard(
      new_vulkan_device([](Capabilities& gpu) { gpu.features.shared_int64_atomics = false; }));
  const ir::Program count =
      ir::kernel("count", [](ir::Builder& k) { k.output("out", DType::i64).atomic_add(0, k.thread()); });
  EXPECT_TRUE(holds(launch(count, std::vector<T>{}, {.threads = 100, .outputs = {1}})[0], {4950}));
}

TEST_F(OtherGpusOnVulkan, NoSubmissionHoldsMoreThanItsShareOfWork) {
  constexpr int size = 256;
  const Device device = new_vulkan_device([](Capabilities& gpu) {
    gpu.compute_units = 1;
    gpu.most_work = size * size * size / 4.0;
  });
  const DeviceGuard guard(device);
  const T reals = (arange(size * size) % 7).reshape({size, size}).to(DType::f32);
  const T integers = reals.to(DType::i32);
  const auto submissions_of = [&](const auto& work) {
    sync(device);
    const std::int64_t before = stats(device).submissions;
    work();
    sync(device);
    return stats(device).submissions - before;
  };
  const T on_cpu = reals.to(Device("cpu"));
  const std::vector<double> want = matmul(on_cpu, matmul(on_cpu, on_cpu)).to_vector<double>();

  T cube;
  EXPECT_LE(submissions_of([&] { cube = reals[0] + 1 + 1 + 1; }), 3);
  // Integers take the general kernel, whose work is read off its loops.
  for (const T& x : {reals, integers}) {
    auto captured = capture([](const T& a) { return matmul(a, matmul(a, a)); });
    for (int call = 0; call < 5; ++call) {
      EXPECT_GE(submissions_of([&] { cube = captured(x); }), 8) << x.dtype() << ", call " << call;
      EXPECT_TRUE(holds(cube, want)) << x.dtype() << ", call " << call;
    }
  }
  EXPECT_GE(stats(device).graphs_launched, 4);
}

TEST_F(OtherGpusOnVulkan, APipelineCanNameItsSubgroupSize) {
  if (!detail::vulkan::find_gpus().front().capabilities.features.sized_subgroups) GTEST_SKIP();
  const DeviceGuard guard(new_vulkan_device([](Capabilities& gpu) {
    gpu.names_subgroup_size = true;
    gpu.most_threads = 256;
  }));
  EXPECT_TRUE(holds(sum(arange(4096).to(DType::f32)), {4095 * 2048}));
}

TEST(OtherGpus, IntelsGetSubgroupsOf16) {
  const auto chosen = [](std::uint32_t vendor, int usual, std::uint32_t least, std::uint32_t most) {
    Capabilities gpu;
    gpu.subgroup_size = usual;
    gpu.most_threads = 1024;
    VkPhysicalDeviceSubgroupSizeControlProperties offered{};
    offered.minSubgroupSize = least;
    offered.maxSubgroupSize = most;
    offered.maxComputeWorkgroupSubgroups = 56;
    offered.requiredSubgroupSizeStages = VK_SHADER_STAGE_COMPUTE_BIT;
    name_subgroup_size(gpu, vendor, offered);
    return std::tuple(gpu.names_subgroup_size, gpu.subgroup_size, gpu.most_threads);
  };
  EXPECT_EQ(chosen(0x8086, 32, 8, 32), std::tuple(true, 16, 896));
  EXPECT_EQ(chosen(0x1002, 64, 32, 64), std::tuple(true, 64, 1024));
  EXPECT_EQ(chosen(0x10DE, 32, 32, 32), std::tuple(false, 32, 1024));
}

TEST(OtherGpus, ThePlainF16TilingsAreTimedBesideTheCooperativeOnes) {
  Capabilities gpu;
  gpu.matrix_unit = {8, 16, 16, true};
  gpu.subgroup_size = 16;
  gpu.most_threads = 1024;
  gpu.most_shared_bytes = 64 << 10;
  std::vector<detail::runtime::Estimate> estimates;
  for (const detail::vulkan::Tiling& tiling : tilings_for(gpu, DType::f16))
    estimates.push_back(
        estimate_of(gpu, DType::f16, tiling, {1, 1024, 1024, 1024}, {.name = "tiles", .run = {}}));
  std::string promising;
  for (const auto& candidate : rank_candidates(estimates))
    promising += candidate.is_promising ? candidate.name + " " : "";
  EXPECT_EQ(promising, "tiles/128x128 tiles/128x64 tiles/64x64 tiles/plain-128x128 ");
}

TEST(OtherGpus, AnIntegratedOneUsesAllItsHeaps) {
  constexpr std::size_t gib = std::size_t{1} << 30;
  constexpr VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkMemoryPropertyFlags visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
  Gpu gpu;
  gpu.memory = {3,
                {{local, 1}, {local | visible, 1}, {visible, 0}},
                2,
                {{4 * gib, 0}, {8 * gib, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}};
  const auto types = [&](std::size_t bytes) {
    return memory_types_for(gpu, detail::vulkan::MemoryPurpose::tensors, {bytes, 256, ~0U});
  };
  gpu.type = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  EXPECT_EQ(bytes_for_tensors(gpu), 12 * gib);
  EXPECT_EQ(types(gib), (std::vector{0U, 2U}));
  EXPECT_EQ(types(5 * gib), std::vector{0U});
  gpu.type = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  EXPECT_EQ(bytes_for_tensors(gpu), 8 * gib);
  EXPECT_EQ(types(gib), std::vector{0U});
}

}  // namespace
}  // namespace kiln::test
