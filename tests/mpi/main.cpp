#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "kiln/distributed.hpp"

/// Runs on the device that `KILN_DEVICE` names. Without that device it gives ctest's status for "skipped".
int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  // As in support/main.cpp.
  setenv("GALLIUM_OVERRIDE_CPU_CAPS", "avx", /*overwrite=*/0);
  setenv("GALLIVM_PERF", "nopt", /*overwrite=*/0);
  const kiln::distributed::World world = kiln::distributed::init();
  try {
    kiln::set_default_device(local_device(world));
  } catch (const kiln::Error& error) {
    std::cout << error.what() << '\n';
    const bool is_vulkan = std::string_view(error.what()).find("device \"vulkan") != std::string_view::npos;
    return std::getenv(is_vulkan ? "KILN_REQUIRE_VULKAN" : "KILN_REQUIRE_GPU") != nullptr ? EXIT_FAILURE : 77;
  }
  if (world.size() < 2) {
    std::cout << "start it with mpirun -n 2 or more\n";
    return EXIT_FAILURE;
  }
  kiln::set_num_threads(1);
  return RUN_ALL_TESTS();
}
