#pragma once

#include "runtime/array.hpp"

namespace kiln::detail::runtime {

class Engine;

/// Returns a rank-0 bool that the device sets to whether all checks in `range` passed, without a wait on the
/// host. The flag is written to `target` if that is given.
ArrayRef verdict_flag(Engine& engine, CheckRange range, ArrayRef target = {});

}  // namespace kiln::detail::runtime
