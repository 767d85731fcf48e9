#pragma once

#include "runtime/engine.hpp"
#include "runtime/library_problems.hpp"

namespace kiln::detail::cpu {

/// Threads take whole matrices of a batch, and share a single one.
runtime::Arrays factorize(runtime::Engine& engine, const runtime::MatrixProblem& problem,
                          std::span<const runtime::ArrayRef> inputs);

}  // namespace kiln::detail::cpu
