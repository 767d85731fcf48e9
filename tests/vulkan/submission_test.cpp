#include <cstdlib>

#include "fixtures.hpp"
#include "runtime/stack.hpp"
#include "support/checks.hpp"
#include "support/fresh_process.hpp"
#include "vulkan/driver.hpp"

namespace kiln::test {
namespace {

using SubmissionOnVulkan = NeedsVulkan;

detail::vulkan::VulkanDriver& driver_of(const Tensor<>& x) {
  return static_cast<detail::vulkan::VulkanDriver&>(
      detail::runtime::engine_below("test", detail::erase(x).executor()).driver());
}

VkResult refuse_work(VkQueue /*queue*/, std::uint32_t /*count*/, const VkSubmitInfo* /*work*/,
                     VkFence /*fence*/) {
  return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

TEST_F(SubmissionOnVulkan, ThatFailsUnheardIsReportedInPlaceOfStaleResults) {
  const DeviceGuard guard(new_vulkan_device());
  const Tensor<> x = tensor({1.F, 2.F});
  EXPECT_TRUE(holds(x, {1, 2}));
  const Tensor<> queued = x * 2;

  detail::vulkan::VulkanDriver& driver = driver_of(x);
  PFN_vkQueueSubmit& submit = const_cast<detail::vulkan::DeviceApi&>(driver.context().api()).vkQueueSubmit;
  const PFN_vkQueueSubmit working = std::exchange(submit, refuse_work);
  driver.stream().drain();
  submit = working;

  EXPECT_ERROR("can no longer be used, since queued work was lost", queued.to_vector<float>());
}

TEST_F(SubmissionOnVulkan, IsFinishedAtExitBeforeAnyStaticObjectIsDestroyed) {
  in_fresh_process([] {
    const DeviceGuard guard(new_vulkan_device());
    const Tensor<> queued = tensor({1.F, 2.F}) * 2;
    static const detail::vulkan::Stream& stream = driver_of(queued).stream();
    static const auto next = static_cast<detail::vulkan::Ticket>(stream.submissions() + 1);
    // The last handler to be registered is the first to run.
    const auto check = [] {
      EXPECT_TRUE(stream.timeline().has_reached(next));
      end_fresh_process();
    };
    ASSERT_EQ(std::atexit(check), 0);
    std::exit(EXIT_FAILURE);
  });
}

}  // namespace
}  // namespace kiln::test
