#pragma once

#include "runtime/engine.hpp"
#include "runtime/library_problems.hpp"

namespace kiln::detail::cuda {

/// Returns nothing on another backend's engine, or if cuFFT is missing.
runtime::Arrays fourier(runtime::Engine& engine, const runtime::FourierProblem& problem,
                        const runtime::ArrayRef& input, const TensorSpec& result);

}  // namespace kiln::detail::cuda
