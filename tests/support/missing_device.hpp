#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "kiln/core/error.hpp"

namespace kiln::test {

/// How a test program ends that has not got its device: with ctest's status for "skipped", unless the device
/// is required.
inline int status_without_device(const Error& error) {
  std::puts(error.what());
  const bool is_vulkan = std::string_view(error.what()).find("device \"vulkan") != std::string_view::npos;
  return std::getenv(is_vulkan ? "KILN_REQUIRE_VULKAN" : "KILN_REQUIRE_GPU") != nullptr ? EXIT_FAILURE : 77;
}

}  // namespace kiln::test
