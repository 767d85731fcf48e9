#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "kiln/kiln.hpp"

namespace kiln::test {

/// The devices that the backend-neutral tests run on. `general` exists only here: see general.hpp.
/// `toy` is the backend of examples/custom_backend.
std::vector<std::string> device_names();

/// Those of them that fuse.
std::vector<std::string> fused_device_names();

/// One of each backend, and the CPU unfused. For what is written once above the backends and runs many
/// kernels.
std::vector<std::string> main_device_names();

/// All, and `general-noshuffle`. For tests that exercise the schedules of reductions.
std::vector<std::string> device_names_for_schedules();

/// Like `Device(name)`, but knows the devices that exist only in tests.
Device device_named(const std::string& name);

/// From now on the `general` devices also hand each program to NVRTC, and fail if it does not compile.
/// Returns why that cannot be done here, or nothing.
std::string compile_general_programs_for_cuda();

/// Whether each new kernel on the default device costs a compilation, so that tests should be sparing.
bool compiles_kernels();

/// Makes the device that its parameter names the default one. A device that is absent skips the test, or
/// fails it if `KILN_REQUIRE_GPU` is set for CUDA, or `KILN_REQUIRE_VULKAN` for Vulkan.
class OnDevice : public testing::TestWithParam<std::string> {
 public:
  static std::string test_suffix(const testing::TestParamInfo<std::string>& info);

 protected:
  void SetUp() override;

  static Device device() { return default_device(); }

  /// The device's counters once all queued work has run.
  static Stats settled_stats();

 private:
  std::optional<DeviceGuard> guard_;
};

}  // namespace kiln::test

/// Declares a suite whose `TEST_P`s run once for each of the named devices, as `Suite.Test/device`.
// NOLINTBEGIN(bugprone-macro-parentheses): `Suite` is being declared.
#define KILN_SUITE_ON(Suite, names)               \
  class Suite : public ::kiln::test::OnDevice {}; \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(names), ::kiln::test::OnDevice::test_suffix)
// NOLINTEND(bugprone-macro-parentheses)

#define KILN_DEVICE_SUITE(Suite) KILN_SUITE_ON(Suite, ::kiln::test::device_names())
