#pragma once

#include "kiln/ops/executor.hpp"

namespace kiln::detail {

/// Whether any executor of the stack queues its ops.
inline bool fuses(Executor& top) { return top.fuses() || (top.below() != nullptr && fuses(*top.below())); }

}  // namespace kiln::detail
