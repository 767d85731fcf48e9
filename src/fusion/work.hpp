#pragma once

#include <cstddef>
#include <exception>
#include <optional>
#include <utility>
#include <vector>

#include "kiln/fusion/registry.hpp"

namespace kiln::detail::fusion {

using kiln::fusion::Context;
using kiln::fusion::Fuser;
using kiln::fusion::Group;
using kiln::fusion::Optimization;
using kiln::fusion::Provider;
using kiln::fusion::Registry;

/// The contents of a queue. Each tensor that its ops read or write has one slot.
struct Work {
  struct Op {
    explicit Op(const ops::Call& checked) : call(checked) {}

    ops::Call call;
    SmallVector<std::size_t, 3> inputs;
    /// The results' slots are consecutive.
    std::size_t first_result = 0;
  };

  /// A cell was given a value that these ops compute. All but `kept` are handles of `Fusion`.
  struct Update {
    /// What the cell holds now. It becomes `next`, or `previous` if that fails.
    ops::Handle outcome;
    ops::Handle previous;
    ops::Handle next;
    /// The op that computes `next`, and the slot of that.
    std::size_t op = 0;
    std::size_t slot = 0;
    /// If not, a failure passes to the outcome, and `previous` is only kept aside.
    bool reverts = true;

    // Set when the queue runs.
    /// The last good value, as a handle of the backend below.
    ops::Handle kept = {};
    /// Whether that is the outcome, since the launch has guarded its own writes.
    bool is_decided = false;
  };

  struct Slot {
    Slot(ops::Handle queued, bool is_computed) : tensor(std::move(queued)), is_input(is_computed) {}

    /// The handle of `Fusion`.
    ops::Handle tensor;
    /// Whether the tensor was computed before this queue.
    bool is_input;

    /// Set if it is the result of a cast to a larger dtype.
    struct Widening {
      std::size_t op;
      bool is_read;
    };
    std::optional<Widening> widening = {};

    // Set when the queue runs.
    /// Whether anything but the queue refers to the tensor.
    bool is_held = false;
    /// The handle of the backend below, or why there is none.
    ops::Handle value = {};
    std::exception_ptr failure = {};
    /// Set if the tensor is a cell's next value.
    Update* update = nullptr;
  };

  std::vector<Op> ops;
  std::vector<Slot> slots;
  std::vector<Update> updates;
};

}  // namespace kiln::detail::fusion
