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
    /// Whether the buffer is the target of an `atomic` or a `take`.
    bool is_contended = false;
  };

  Definition definition;
  /// For each node: whether it survived pruning, and whether a live node uses its value.
  std::vector<bool> is_live;
  std::vector<bool> is_used;
  /// For each integer node, its value as a polynomial.
  std::vector<Polynomial> polynomials;
  /// Indexed by buffer id.
  std::vector<Use> uses;
  /// The leaves that a launch passes.
  std::vector<Id> arguments;
  /// The `Node::Kind::thread` leaf, if the program uses it.
  Id thread = none;
  bool has_barrier = false;
};

using CheckedRef = std::shared_ptr<const Checked>;

/// Validates and prunes. Equal definitions give the same object while someone owns it, so compiled code can
/// be cached under its address.
CheckedRef check(Definition definition);

/// The approximate memory that a program takes, including the forward program of a gradient.
std::size_t bytes_of(const Checked& program);

/// Throws an `Error` in the kernel's own names if a value or a variable is used outside its block, if a
/// barrier may be reached by only some threads, or if there is no output.
void validate(const Definition& definition);

/// Removes dead nodes from the blocks, and returns which nodes are live. Ids do not change.
std::vector<bool> prune(Definition& definition);

}  // namespace kiln::detail::kernel
