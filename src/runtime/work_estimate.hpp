#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ir/device_program.hpp"

namespace kiln::detail::runtime {

/// Work counts arithmetic operations. An element of device memory takes as long as this many on a GPU that
/// shares the host's memory.
inline constexpr double work_of_access = 32;

/// About how much work a launch of a program is, from the loop bounds that its arguments give. Every branch
/// counts as taken.
class WorkEstimate {
 public:
  explicit WorkEstimate(const ir::DeviceProgram& program);

  /// That of one of `workgroups`.
  double of_workgroup(std::int64_t workgroups, std::span<const ir::Word> arguments) const;

 private:
  /// A statement that some loop's bounds depend on. Its operands are earlier terms, and a loop stands for its
  /// counter.
  struct Term {
    ir::Statement::Kind kind;
    ir::Fn fn;
    DType dtype;
    ir::Word immediate;
    std::array<int, 3> operands;
  };
  /// The program's body, which comes first, or a loop's.
  struct Block {
    int parent = 0;
    int counter = 0;
    /// Of one pass, without the loops within.
    double work = 0;
  };
  class Builder;

  double of_thread(double workgroup, double local, std::span<const ir::Word> arguments) const;

  int threads_;
  std::vector<Term> terms_;
  std::vector<Block> blocks_;
};

}  // namespace kiln::detail::runtime
