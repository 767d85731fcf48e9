#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "kiln/distributed.hpp"
#include "support/missing_device.hpp"

/// Runs on the device that `KILN_DEVICE` names.
int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  // As in support/main.cpp.
  setenv("GALLIVM_PERF", "nopt", /*overwrite=*/0);
  const kiln::distributed::World world = kiln::distributed::init();
  try {
    kiln::set_default_device(local_device(world));
  } catch (const kiln::Error& error) {
    return kiln::test::status_without_device(error);
  }
  if (world.size() < 2) {
    std::cout << "start it with mpirun -n 2 or more\n";
    return EXIT_FAILURE;
  }
  kiln::set_num_threads(1);
  return RUN_ALL_TESTS();
}
