#pragma once

#include "kiln/runtime/settings.hpp"

namespace kiln::test {

/// Sets the number of CPU threads for a scope.
class ThreadCount {
 public:
  explicit ThreadCount(int count) { set_num_threads(count); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { set_num_threads(previous_); }

 private:
  int previous_ = get_num_threads();
};

}  // namespace kiln::test
