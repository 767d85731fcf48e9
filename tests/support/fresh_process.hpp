#pragma once

#include <functional>

namespace kiln::test {

/// Runs `test` in a new process, in which only the current test has run, and only up to this call. It is for
/// what must come before a first use. Failures in `test` fail the current test.
void in_fresh_process(const std::function<void()>& test);

/// Ends that process, for a test that does not return.
[[noreturn]] void end_fresh_process();

}  // namespace kiln::test
