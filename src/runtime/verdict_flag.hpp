#pragma once

#include "runtime/array.hpp"

namespace kiln::detail::runtime {

class Engine;

/// A bool of rank 0 that the device sets to whether all checks in `range` passed. The host does not wait for
/// it. If a `target` is given, the result is that array.
ArrayRef verdict_flag(Engine& engine, CheckRange range, ArrayRef target = {});

}  // namespace kiln::detail::runtime
