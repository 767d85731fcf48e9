#pragma once

#include <gtest/gtest.h>

#include "kiln/distributed.hpp"

namespace kiln::test {

/// A test with a world of its own, of all the job's ranks.
class InWorld : public testing::Test {
 protected:
  const distributed::World world = distributed::init({.timeout = 120});
  const double rank = world.rank();
  const double size = world.size();
  /// Of `rank + 1` over all ranks.
  const double total = size * (size + 1) / 2;
  const bool is_last = world.rank() == world.size() - 1;
};

}  // namespace kiln::test
