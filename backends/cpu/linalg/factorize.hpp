#pragma once

#include "runtime/engine.hpp"
#include "runtime/library_problems.hpp"

namespace kiln::detail::cpu {

/// Solves the problem with Eigen, one matrix to a thread.
runtime::Arrays factorize(runtime::Engine& engine, const runtime::MatrixProblem& problem,
                          std::span<const runtime::ArrayRef> inputs);

}  // namespace kiln::detail::cpu
