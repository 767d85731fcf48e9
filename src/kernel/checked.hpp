#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "kernel/definition.hpp"
#include "kernel/polynomial.hpp"

namespace kiln::detail::kernel {

/// A valid definition without dead code, and what every launch needs to know of it.
struct Checked : std::enable_shared_from_this<Checked> {
  explicit Checked(Definition valid);

  struct Use {
    std::vector<Id> accesses;
    bool is_read = false;
    /// Whether it meets an `atomic` or a `take`.
    bool is_contended = false;
  };

  Definition definition;
  /// By node: whether it is still in the program, and whether its value is an operand there.
  std::vector<bool> is_live;
  std::vector<bool> is_used;
  /// By node, for integers.
  std::vector<Polynomial> polynomials;
  /// By buffer.
  std::vector<Use> uses;
  /// The leaves that a launch passes.
  std::vector<Id> arguments;
  /// The leaf, if the program has it.
  Id thread = none;
  bool has_barrier = false;
};

using CheckedRef = std::shared_ptr<const Checked>;

/// Validates and prunes. Equal definitions give the same object while someone owns it, so compiled code can
/// be cached under its address.
CheckedRef check(Definition definition);

/// About the memory that a program takes, with the one that it was derived from.
std::size_t bytes_of(const Checked& program);

/// Throws an `Error` in the kernel's own names if a value or a variable is used outside its block, if a
/// barrier may be reached by only some threads, or if there is no output.
void validate(const Definition& definition);

/// Takes out of the blocks what no output depends on, and returns which nodes are left. Ids stay as they are.
std::vector<bool> prune(Definition& definition);

}  // namespace kiln::detail::kernel
