#include "fixtures.hpp"
#include "runtime/stack.hpp"
#include "support/checks.hpp"
#include "vulkan/device.hpp"

namespace kiln::test {
namespace {

using SubmissionOnVulkan = NeedsVulkan;

VkResult refuse_work(VkQueue /*queue*/, std::uint32_t /*count*/, const VkSubmitInfo* /*work*/,
                     VkFence /*fence*/) {
  return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

TEST_F(SubmissionOnVulkan, ThatFailsUnheardIsReportedInPlaceOfStaleResults) {
  const DeviceGuard guard(new_vulkan_device());
  const Tensor<> x = tensor({1.F, 2.F});
  EXPECT_TRUE(holds(x, {1, 2}));
  const Tensor<> queued = x * 2;

  auto& driver = static_cast<detail::vulkan::VulkanDriver&>(
      detail::runtime::engine_below("test", detail::erase(x).executor()).driver());
  PFN_vkQueueSubmit& submit = const_cast<detail::vulkan::DeviceApi&>(driver.context().api()).vkQueueSubmit;
  const PFN_vkQueueSubmit working = std::exchange(submit, refuse_work);
  driver.stream().drain();
  submit = working;

  EXPECT_ERROR("can no longer be used, since queued work was lost", queued.to_vector<float>());
}

}  // namespace
}  // namespace kiln::test
