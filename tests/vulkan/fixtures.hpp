#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>

#include "kiln/kiln.hpp"
#include "vulkan/api/gpu.hpp"

namespace kiln::test {

/// A new logical device on the first Vulkan GPU, as it is after `change`. It does not fuse unless asked to.
Device new_vulkan_device(const std::function<void(detail::vulkan::Capabilities&)>& change = {},
                         const Vulkan::Options& options = {}, bool fuses = false);

/// The first Vulkan GPU with no narrow storage, subgroups or matrix units, and with limits far below
/// Vulkan's.
Device limited_vulkan_device();

/// Makes "vulkan" the default device. Without one the test is skipped, or fails if `KILN_REQUIRE_VULKAN` is
/// set.
class NeedsVulkan : public testing::Test {
 protected:
  void SetUp() override;

 private:
  std::optional<DeviceGuard> guard_;
};

}  // namespace kiln::test
