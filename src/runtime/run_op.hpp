#pragma once

#include <span>

#include "runtime/engine.hpp"

namespace kiln::detail::runtime {

/// Runs an op by the driver's tuned code where there is some, and otherwise the general way: as a view, a
/// nest, a program or its definition. It may move from the inputs.
Arrays run_op(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs);

}  // namespace kiln::detail::runtime
