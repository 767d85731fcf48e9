#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ir/device_program.hpp"

namespace kiln::detail {

/// The cost of accessing one element of device memory, in arithmetic operations, on an integrated GPU.
inline constexpr double work_of_access = 32;

/// Estimates a launch's work from the loop bounds that its arguments give. Every branch counts as taken.
class WorkEstimate {
 public:
  explicit WorkEstimate(const ir::DeviceProgram& program);

  /// The work of one workgroup in a launch of `workgroups`.
  double of_workgroup(std::int64_t workgroups, std::span<const ir::Word> arguments) const;

 private:
  /// A statement that a loop's bounds depend on. Operands are earlier terms; a loop stands for its counter.
  struct Term {
    ir::Statement::Kind kind;
    ir::Fn fn;
    DType dtype;
    ir::Word immediate;
    std::array<int, 3> operands;
  };
  /// The body of the program (block 0) or of a loop.
  struct Block {
    int parent = 0;
    int counter = 0;
    /// The work of one iteration, excluding nested loops.
    double work = 0;
  };
  class Builder;

  double of_thread(double workgroup, double local, std::span<const ir::Word> arguments) const;

  int threads_;
  std::vector<Term> terms_;
  std::vector<Block> blocks_;
};

}  // namespace kiln::detail
