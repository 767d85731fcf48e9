#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "kiln/ops/descriptors.hpp"

namespace kiln::fusion {

/// Queued ops that may run as one, and the tensors that they read and write.
///
/// A plan serves every later queue with the same ops, shapes and dtypes. So the numbers that may differ
/// between those are zero here: a map's scalars, the values of `Full` and `Arange`, and a slice's start.
/// `Context::call` has them.
struct Group {
  struct Node {
    ops::Call call;
    /// Positions in `values`.
    std::vector<std::size_t> inputs;
    std::vector<std::size_t> results;
  };

  struct Value {
    TensorSpec spec;
    /// The node that computes it. Nothing for an input of the group.
    std::optional<std::size_t> producer;
    /// How often ops outside the group have yet to read it.
    int later_reads = 0;
    /// Whether a tensor outside the queue refers to it.
    bool is_held = false;

    /// Whether the group must store it. Other results need never exist.
    bool is_output() const { return producer && (is_held || later_reads > 0); }
  };

  /// Each node comes after those that it reads from.
  std::vector<Node> nodes;
  std::vector<Value> values;
};

}  // namespace kiln::fusion
