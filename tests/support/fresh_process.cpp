#include "support/fresh_process.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>

namespace kiln::test {

void end_fresh_process() {
  // Only this stream reaches the parent.
  const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
  // The folder that this process's `main` made, and would remove.
  if (const char* const cache = std::getenv("KILN_CACHE_DIR")) std::filesystem::remove_all(cache);
  std::_Exit(result.Failed() ? EXIT_FAILURE : EXIT_SUCCESS);
}

void in_fresh_process(const std::function<void()>& test) {
#if defined(KILN_IS_EMULATED)
  GTEST_SKIP() << "an emulated program cannot start itself";
#endif
  // This style starts the program again. The default would fork, and keep all state.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((test(), end_fresh_process()), testing::ExitedWithCode(EXIT_SUCCESS), "");
}

}  // namespace kiln::test
