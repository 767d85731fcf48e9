#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "kiln/ops/descriptors.hpp"

namespace kiln::fusion {

/// Queued ops that may run as one, and the tensors that they read and write.
///
/// An optimization is reused for every later group with the same ops, shapes and dtypes. The numbers that may
/// differ between such groups are zeroed here: a map's scalars, the values of `Full` and `Arange`, and a
/// slice's start. `Context::call` has their real values.
struct Group {
  struct Node {
    ops::Call call;
    /// Positions in `values`.
    std::vector<std::size_t> inputs;
    std::vector<std::size_t> results;
  };

  struct Value {
    TensorSpec spec;
    /// The node that computes the value. Empty for an input of the group.
    std::optional<std::size_t> producer;
    /// How many reads by ops outside the group are still to come.
    int later_reads = 0;
    /// Whether a tensor outside the queue refers to the value.
    bool is_held = false;

    /// Whether the group must store the value. Other results need never reach memory.
    bool is_output() const { return producer && (is_held || later_reads > 0); }
  };

  /// The nodes in topological order.
  std::vector<Node> nodes;
  std::vector<Value> values;
};

}  // namespace kiln::fusion
