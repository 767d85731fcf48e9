#pragma once

#include "runtime/engine.hpp"
#include "runtime/library_problems.hpp"

namespace kiln::detail::cuda {

/// Solves the problem with cuSOLVER or cuBLAS. Returns nothing on another backend's engine, or if they are
/// missing.
runtime::Arrays factorize(runtime::Engine& engine, const runtime::MatrixProblem& problem,
                          std::span<const runtime::ArrayRef> inputs);

}  // namespace kiln::detail::cuda
