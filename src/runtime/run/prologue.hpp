#pragma once

#include "runtime/run/open_product.hpp"

namespace kiln::detail::runtime {

/// `run_in_one_kernel` for a `FusedPrologue`.
Arrays run_as_prologue(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs,
                       const LaunchProduct& launch);

/// If the product throws, the nest's inputs are null, since the nest may have overwritten them.
Arrays run_nest_then_product(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs);

}  // namespace kiln::detail::runtime
