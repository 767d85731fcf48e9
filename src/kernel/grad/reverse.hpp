#pragma once

#include <span>
#include <vector>

#include "kernel/checked.hpp"
#include "kernel/grad/replay.hpp"

namespace kiln::detail::kernel {

/// Activity analysis: what lies on a data path from inputs to outputs. Indices and conditions do not count.
struct Activity {
  std::vector<bool> nodes;
  /// A variable is active if any load from it is active.
  std::vector<bool> buffers;
};

/// Whether a path may pass through integers.
enum class Paths : bool { reals, numbers };

Activity find_activity(const Definition& definition, std::span<const Id> inputs, std::span<const Id> outputs,
                       Paths paths = Paths::reals);

/// Writes the reverse pass, from a forward program's outputs to its inputs. `gradients` maps each active
/// buffer to its gradient buffer. Returns the gradient that each store and atomic consumes, if any.
Table write_reverse_pass(const Checked& forward, const Activity& activity, const Table& gradients,
                         Replay& replay, Writer& writer);

}  // namespace kiln::detail::kernel
