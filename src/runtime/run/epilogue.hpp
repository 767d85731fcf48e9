#pragma once

#include "runtime/run/open_product.hpp"

namespace kiln::detail::runtime {

/// `run_in_one_kernel` for a `FusedEpilogue`, whose first factor the `prologue` computes unless that is null.
Arrays run_as_epilogue(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs,
                       const MatrixProduct& product, const Prologue* prologue, const LaunchProduct& launch);

Arrays run_product_then_nest(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs);

}  // namespace kiln::detail::runtime
