#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

#include "fixtures.hpp"
#include "support/checks.hpp"
#include "support/fresh_process.hpp"
#include "vulkan/api/commands.hpp"
#include "vulkan/api/features.hpp"
#include "vulkan/api/timeline.hpp"

namespace kiln::test {
namespace {

using namespace detail::vulkan;

/// A program with a Vulkan device of its own. Kiln's wrappers save it some typing.
class Application {
 public:
  explicit Application(const Features& features = find_gpus().front().capabilities.features)
      : features_(features) {
    constexpr float priority = 1;
    const VkDeviceQueueCreateInfo queue{
        VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, family_, 1, &priority};
    info_.pNext = &features_.head();
    info_.queueCreateInfoCount = 1;
    info_.pQueueCreateInfos = &queue;
    info_.enabledExtensionCount = static_cast<std::uint32_t>(features_.extensions().size());
    info_.ppEnabledExtensionNames = features_.extensions().data();
    external = {gpu_.instance->instance, gpu_.handle, nullptr, &info_, nullptr, family_, &queue_mutex_};
    check(gpu_.instance->vkCreateDevice(gpu_.handle, &info_, nullptr, &external.device), "create a device");
    info_.pQueueCreateInfos = nullptr;
    api().vkGetDeviceQueue(external.device, family_, 0, &external.queue);
    context.emplace(gpu_, &external);
  }
  Application(const Application&) = delete;
  Application& operator=(const Application&) = delete;
  // The validation layer reports any object that Kiln has left on the device.
  ~Application() {
    context.reset();
    api().vkDestroyDevice(external.device, nullptr);
  }

  /// The floats of one of Kiln's buffers, copied by the application's own commands.
  std::vector<float> read(const Vulkan::Buffer& source) {
    const Allocation target(*context, source.bytes, MemoryPurpose::downloads);
    Commands commands(*context);
    commands.begin(0);
    commands.download({source.buffer, source.offset}, {target.buffer(), 0}, source.bytes);
    commands.end();

    const Timeline done(*context);
    VkSemaphore signalled = done.handle();
    VkCommandBuffer buffer = commands.handle();
    constexpr std::uint64_t one = 1;
    constexpr VkPipelineStageFlags stage = VK_PIPELINE_STAGE_TRANSFER_BIT;
    const VkTimelineSemaphoreSubmitInfo values{
        VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, 1, &source.value, 1, &one};
    context->submit(
        {VK_STRUCTURE_TYPE_SUBMIT_INFO, &values, 1, &source.semaphore, &stage, 1, &buffer, 1, &signalled});
    done.wait(one);

    std::vector<float> floats(source.bytes / sizeof(float));
    std::memcpy(floats.data(), target.mapped(), source.bytes);
    return floats;
  }

  void signal(const Timeline& timeline, std::uint64_t value) const {
    const VkSemaphoreSignalInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, nullptr, timeline.handle(),
                                     value};
    check(reinterpret_cast<PFN_vkSignalSemaphore>(api().find("vkSignalSemaphore"))(external.device, &info),
          "signal");
  }

  Vulkan::ExternalDevice external;
  std::optional<LogicalDevice> context;

 private:
  DeviceApi api() const { return {gpu_.instance->vkGetDeviceProcAddr, external.device}; }

  Gpu gpu_ = find_gpus().front();
  std::uint32_t family_ = gpu_.compute_families.back();
  FeatureChain features_;
  VkDeviceCreateInfo info_{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO};
  std::mutex queue_mutex_;
};

using InteropOnVulkan = NeedsVulkan;

TEST_F(InteropOnVulkan, TensorsAndBuffersShareMemoryOnTheApplicationsDevice) {
  in_fresh_process([] {
    Application application;
    const Vulkan::Device device = Vulkan::adopt(application.external);
    EXPECT_EQ(Vulkan::adopt(application.external), device);

    const Allocation memory(*application.context, 64, MemoryPurpose::parameters);
    auto* const floats = reinterpret_cast<float*>(memory.mapped());
    const Timeline written(*application.context);
    bool is_released = false;
    {
      const Vulkan::Buffer buffer{application.external.device, memory.buffer(), 4, 24, written.handle(), 1};
      Tensor<> x =
          from_blob(buffer, {3, 2}, {.strides = Shape{1, 3}, .release = [&] { is_released = true; }});
      EXPECT_EQ(x.device().name(), Vulkan::name(device));
      const Blob doubled = to_blob(x.transpose(0, 1) * 2);
      EXPECT_FALSE(doubled.is_ready()) << "the application has not written its buffer yet";

      for (int i = 0; i < 7; ++i) floats[i] = static_cast<float>(i);
      application.signal(written, 1);
      EXPECT_EQ(application.read(Vulkan::buffer(doubled)), (std::vector<float>{2, 4, 6, 8, 10, 12}));
      EXPECT_TRUE(holds(x.select(1, 1), {4, 5, 6}));

      const Vulkan::Buffer same = Vulkan::buffer(to_blob(x, {.keep_strides = true}));
      EXPECT_TRUE(same.buffer == buffer.buffer && same.offset == 4 && same.bytes == 24);
      EXPECT_FALSE(is_released);
      x = std::move(x) + 10;
      EXPECT_TRUE(holds(x, {11, 14, 12, 15, 13, 16}));
      EXPECT_EQ(floats[1], 1);
    }
    sync(default_device());
    EXPECT_TRUE(is_released);

    auto total = capture([](const Tensor<>& y) { return sum(matmul(y, y)); });
    const Tensor<> kept = ones({8, 8});
    for (int call = 0; call < 3; ++call) EXPECT_TRUE(holds(total(kept), {512}));

    Vulkan::give_back(device);
    EXPECT_ERROR("vulkan:0: the device was given back", (kept + 1).to_vector<float>());
    EXPECT_ERROR("has already been used", Vulkan::adopt(application.external));
  });
}

TEST_F(InteropOnVulkan, OnlyTheFeaturesThatTheApplicationTurnedOnAreUsed) {
  in_fresh_process([] {
    const Application application({.device_addresses = true, .timeline_semaphores = true});
    const Vulkan::Device device = Vulkan::adopt(application.external);
    const Tensor<> x = ones({40, 40}, {.dtype = DType::f16});
    EXPECT_TRUE(holds(sum(matmul(x, x).slice(1, 1, 2)), {1600}));
    EXPECT_ERROR("lacks the feature shaderFloat64", x.to(DType::f64).to_vector<double>());
    Vulkan::give_back(device);
  });
}

TEST_F(InteropOnVulkan, BadDevicesAndBuffersAreRefused) {
  const Blob blob = to_blob(arange(6.0));
  const Vulkan::Buffer own = Vulkan::buffer(blob);
  EXPECT_TRUE(holds(from_blob(own, {2}, {.strides = Shape{5}}), {0, 5}));

  const auto with = [&](auto Vulkan::Buffer::* field, auto value) {
    Vulkan::Buffer changed = own;
    changed.*field = value;
    return changed;
  };
  EXPECT_ERROR("f32 [7] with the strides [1] needs 28 bytes, got 24", from_blob(own, {7}));
  EXPECT_ERROR("expected a VkBuffer, got null", from_blob(with(&Vulkan::Buffer::buffer, nullptr), {1}));
  EXPECT_ERROR("a multiple of 4 for f32, got 2", from_blob(with(&Vulkan::Buffer::offset, 2), {1}));
  EXPECT_ERROR("expected a Vulkan device, got cpu", from_blob(own, {1}, {.device = Device("cpu")}));
  EXPECT_ERROR("expected a Vulkan device, got cpu",
               Vulkan::buffer(to_blob(ones({1}, {.device = Device("cpu")}))));
  EXPECT_ERROR("vulkan:0 was not adopted", Vulkan::give_back({}));

  const Application late;
  EXPECT_ERROR("hand it over with Vulkan::adopt first",
               from_blob(with(&Vulkan::Buffer::device, late.external.device), {1}));
  EXPECT_ERROR("hand the device over before its first use", Vulkan::adopt(late.external));
  EXPECT_ERROR("expected a value for instance, got null", Vulkan::adopt({}));
  const Application poor({.timeline_semaphores = true});
  EXPECT_ERROR("it lacks the feature bufferDeviceAddress", Vulkan::adopt(poor.external));
}

// ctest runs this alone and expects the layer's complaint, so that its silence elsewhere means something.
TEST_F(InteropOnVulkan, AMistakeForTheValidationLayer) {
  if (std::getenv("KILN_PROVOKE_VALIDATION") == nullptr) GTEST_SKIP() << "KILN_PROVOKE_VALIDATION is not set";
  const Application application;
  const VkSemaphoreCreateInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO};
  VkSemaphore leaked = nullptr;
  EXPECT_EQ(
      application.context->api().vkCreateSemaphore(application.external.device, &info, nullptr, &leaked),
      VK_SUCCESS);
}

}  // namespace
}  // namespace kiln::test
