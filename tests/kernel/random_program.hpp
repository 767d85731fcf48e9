#pragma once

#include <cstdint>

#include "kiln/ir.hpp"

namespace kiln::test {

/// A kernel without races from the inputs x and w to the outputs own and total. It has nested loops and
/// branches, reassigned variables, outputs that are read back, workgroup memory and atomic sums.
struct RandomProgram {
  static constexpr int workgroup_size = 3;
  static constexpr int threads = 2 * workgroup_size;
  static constexpr int cells = 3;
  static constexpr int x_size = threads;
  static constexpr int w_size = 5;
  static constexpr int own_size = threads * cells;
  static constexpr int total_size = 2;

  static kiln::ir::Program make(std::uint64_t seed);
};

}  // namespace kiln::test
