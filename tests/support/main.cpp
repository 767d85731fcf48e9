#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <string_view>

#include "support/devices.hpp"

namespace {

/// What ctest is told to take for "skipped".
constexpr int nothing_ran = 77;

}  // namespace

/// Takes GoogleTest's options, and `--compile-cuda`: see `compile_general_programs_for_cuda`.
int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (std::find(argv, argv + argc, std::string_view("--compile-cuda")) != argv + argc) {
    if (const std::string obstacle = kiln::test::compile_general_programs_for_cuda(); !obstacle.empty()) {
      std::cout << "Skipped: " << obstacle << '\n';
      return nothing_ran;
    }
  }

  std::string cache = std::filesystem::temp_directory_path() / "kiln-tests-XXXXXX";
  if (mkdtemp(cache.data()) == nullptr) {
    std::cerr << "cannot create " << cache << '\n';
    return EXIT_FAILURE;
  }
  setenv("KILN_CACHE_DIR", cache.c_str(), /*overwrite=*/1);
  // Optimizing a kernel takes it far longer than the tests run one.
  setenv("GALLIVM_PERF", "nopt", /*overwrite=*/0);
  const int status = RUN_ALL_TESTS();
  std::filesystem::remove_all(cache);

  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  const bool all_skipped = tests.skipped_test_count() > 0 && tests.successful_test_count() == 0;
  return status == EXIT_SUCCESS && all_skipped ? nothing_ran : status;
}
