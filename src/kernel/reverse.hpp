#pragma once

#include "kernel/activity.hpp"
#include "kernel/checked.hpp"
#include "kernel/replay.hpp"

namespace kiln::detail::kernel {

/// Writes the pass that takes gradients from a forward program's outputs to its inputs. `gradients` has a
/// buffer for each active one. Returns the gradient that each store and atomic consumes, if it has one.
Table write_reverse_pass(const Checked& forward, const Activity& activity, const Table& gradients,
                         Replay& replay, Writer& writer);

}  // namespace kiln::detail::kernel
