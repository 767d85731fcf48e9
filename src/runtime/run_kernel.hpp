#pragma once

#include <span>

#include "runtime/engine.hpp"

namespace kiln::detail::runtime {

/// Launches a user's kernel.
Arrays run_kernel(Engine& engine, const ops::Kernel& op, std::span<const ArrayRef> inputs);

}  // namespace kiln::detail::runtime
