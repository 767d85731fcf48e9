#pragma once

#include <span>
#include <vector>

#include "kernel/definition.hpp"

namespace kiln::detail::kernel {

/// What lies on a path from some inputs to some outputs. An index or a condition is no part of a path.
struct Activity {
  std::vector<bool> nodes;
  /// A variable is active if any value that is read from it is.
  std::vector<bool> buffers;
};

/// Whether a path may pass through integers.
enum class Paths : bool { reals, numbers };

Activity find_activity(const Definition& definition, std::span<const Id> inputs, std::span<const Id> outputs,
                       Paths paths = Paths::reals);

}  // namespace kiln::detail::kernel
