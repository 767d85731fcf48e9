#pragma once

#include "runtime/engine.hpp"
#include "runtime/library_problems.hpp"

namespace kiln::detail::cpu {

/// Returns nothing for a length with a large prime factor, for an odd one of a real signal, and for one whose
/// working set would leave the cache.
runtime::Arrays fourier(runtime::Engine& engine, const runtime::FourierProblem& problem,
                        const runtime::ArrayRef& input, const TensorSpec& result);

}  // namespace kiln::detail::cpu
