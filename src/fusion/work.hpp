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

class DeferredLaunch;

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
    /// The handle that the cell holds now. It resolves to `next`, or to `previous` if `next` fails.
    ops::Handle outcome;
    ops::Handle previous;
    ops::Handle next;
    /// The op that computes `next`, and the slot of `next`.
    std::size_t op = 0;
    std::size_t slot = 0;
    /// Whether a failure restores `previous`. If not, the outcome fails and `previous` is only kept aside.
    bool reverts = true;

    // Set when the queue runs.
    /// The last good value, as a handle of the backend below.
    ops::Handle kept = {};
    /// Whether `kept` is already the outcome, because the launch guarded its own writes.
    bool is_decided = false;
  };

  struct Slot {
    Slot(ops::Handle queued, bool input) : tensor(std::move(queued)), is_input(input) {}

    /// The handle of `Fusion`.
    ops::Handle tensor;
    /// Whether the tensor was computed before this queue.
    bool is_input;

    /// Set if the tensor is the result of a cast to a larger dtype.
    struct Widening {
      std::size_t op;
      bool is_read;
    };
    std::optional<Widening> widening = {};

    // Set when the queue runs.
    /// Whether anything but the queue refers to the tensor.
    bool is_held = false;
    /// The tensor's handle in the backend below, or the error that prevented it.
    ops::Handle value = {};
    std::exception_ptr failure = {};
    /// Set if the tensor is a cell's next value.
    Update* update = nullptr;
  };

  std::vector<Op> ops;
  std::vector<Slot> slots;
  std::vector<Update> updates;
  /// Set while a prologue and its product run.
  DeferredLaunch* deferred = nullptr;
};

}  // namespace kiln::detail::fusion
