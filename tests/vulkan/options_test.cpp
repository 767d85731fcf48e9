#include <filesystem>
#include <vector>

#include "fixtures.hpp"
#include "support/checks.hpp"
#include "support/fresh_process.hpp"

namespace kiln::test {
namespace {

using Api = Vulkan::Api;
using detail::vulkan::Gpu;
using OptionsOnVulkan = NeedsVulkan;

/// The default device's counters after 64 launches whose results are all held.
Stats stats_of_64_launches() {
  std::vector<Tensor<>> held;
  held.reserve(64);
  for (int i = 0; i < 64; ++i) held.push_back(full({4}, i));
  const Stats counters = stats(default_device());
  EXPECT_TRUE(holds(held[5] + held[63], {68, 68, 68, 68}));
  return counters;
}

TEST_F(OptionsOnVulkan, TheDefaultsAre32TasksAndSubslices) {
  const DeviceGuard guard(new_vulkan_device());
  const Stats counters = stats_of_64_launches();
  EXPECT_EQ(counters.submissions, 2);
  EXPECT_EQ(counters.device_allocations, 1);
}

TEST_F(OptionsOnVulkan, TakeEffectBeforeTheFirstUseAndNotAfter) {
  in_fresh_process([] {
    EXPECT_FALSE(devices().empty());
    EXPECT_GT(Device("vulkan").info().memory_bytes, 0);
    const Vulkan::Options options{.tasks_max = 4, .memory = Vulkan::Memory::exclusive, .api = Api::vulkan};
    Vulkan::configure({}, {.tasks_max = 9});
    Vulkan::configure({}, options);

    const DeviceGuard guard(Device("WGPU-nofusion"));
    const Stats counters = stats_of_64_launches();
    EXPECT_EQ(counters.submissions, 16);
    EXPECT_EQ(counters.device_allocations, 64);

    Vulkan::configure({}, options);
    EXPECT_ERROR("vulkan:0 is already in use with other options", Vulkan::configure({}, {}));
    EXPECT_TRUE(holds(ones({1}), {1}));
  });
}

TEST_F(OptionsOnVulkan, BadOnesAreRefused) {
  EXPECT_ERROR("expected a tasks_max of 1 or more, got 0", Vulkan::configure({}, {.tasks_max = 0}));
  EXPECT_ERROR("got vulkan:99", Vulkan::configure({99}, {}));
  EXPECT_ERROR("no device can be reached with api opengl. Present: " + Vulkan::info({}).hardware,
               Vulkan::configure({}, {.api = Api::opengl}));
}

TEST(VulkanApi, PicksAmongTheDriversThatAreLayeredOnIt) {
  const auto gpu = [](const char* hardware, const char* driver, VkDriverId id) {
    Gpu described;
    described.hardware = hardware;
    described.driver = driver;
    described.api = detail::vulkan::api_under(id);
    return described;
  };
  const std::vector gpus{gpu("First", "radv", VK_DRIVER_ID_MESA_RADV),
                         gpu("Second", "Dozen", VK_DRIVER_ID_MESA_DOZEN),
                         gpu("Third", "MoltenVK", VK_DRIVER_ID_MOLTENVK)};
  EXPECT_EQ(choose_gpu(gpus, Api::automatic, 1).hardware, "Second");
  EXPECT_EQ(choose_gpu(gpus, Api::vulkan, 0).hardware, "First");
  EXPECT_EQ(choose_gpu(gpus, Api::dx12, 0).hardware, "Second");
  EXPECT_EQ(choose_gpu(gpus, Api::metal, 0).hardware, "Third");
  EXPECT_ERROR("vulkan:1: only 1 of the devices can be reached with api metal",
               choose_gpu(gpus, Api::metal, 1));
  EXPECT_ERROR("api metal. Present: First (api vulkan, driver radv), Second (api dx12, driver Dozen)",
               choose_gpu(std::span(gpus).first(2), Api::metal, 0));
}

TEST_F(OptionsOnVulkan, AutoPrefersTheCpuToASoftwareDevice) {
  if (devices().front().name().starts_with("cuda")) GTEST_SKIP() << "CUDA comes before both";
  EXPECT_EQ(Device("auto"), Device(Vulkan::info({}).is_software ? "cpu" : "vulkan"));
}

TEST_F(OptionsOnVulkan, PipelinesComeFromTheDiskUnlessItIsDamaged) {
  in_fresh_process([] {
    const std::filesystem::path folder = std::filesystem::path(std::getenv("KILN_CACHE_DIR")) / "vulkan";
    const auto compilations = [] {
      const DeviceGuard guard(new_vulkan_device());
      const Tensor<> x = tensor({{1.F, 2.F}});
      EXPECT_TRUE(holds(matmul(x, x.transpose(0, 1)) + 1, {6}));
      return stats(default_device()).kernels_compiled;
    };
    EXPECT_EQ(compilations(), 2);
    EXPECT_EQ(compilations(), 0);

    int files = 0;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      std::filesystem::resize_file(entry, entry.file_size() - 1);
      ++files;
    }
    EXPECT_EQ(files, 4) << "SPIR-V and a pipeline for each";
    EXPECT_EQ(compilations(), 2);
    EXPECT_EQ(compilations(), 0);
  });
}

}  // namespace
}  // namespace kiln::test
