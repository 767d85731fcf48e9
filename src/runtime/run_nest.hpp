#pragma once

#include <span>

#include "ops/lower_nest.hpp"
#include "runtime/engine.hpp"

// A nest's outputs are laid out like its inputs, and an input that nothing else refers to may become one. If
// a launch throws after another has written over an input, that input is set to null.
namespace kiln::detail::runtime {

Arrays run_nest(Engine& engine, const BoundNest& bound, std::span<ArrayRef> inputs);

/// Each result takes the checks of the inputs that it depends on, so that a fault spares the rest of its
/// group.
Arrays run_fused(Engine& engine, const Fused& op, std::span<const TensorSpec> results,
                 std::span<ArrayRef> inputs);

}  // namespace kiln::detail::runtime
