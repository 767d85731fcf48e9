#pragma once

#include <span>

#include "runtime/engine.hpp"

namespace kiln::detail::runtime {

/// Runs a `Recurrence` in chunks of the length that the tuner picks, or returns no results.
Arrays run_recurrence(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs);

}  // namespace kiln::detail::runtime
