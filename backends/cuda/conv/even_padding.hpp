#pragma once

#include "cuda/context.hpp"
#include "cuda/conv/problem.hpp"
#include "runtime/candidate.hpp"

// cuDNN accepts different paddings before and after an axis, but some of its engines then compute a wrong
// gradient. So it gets only equal ones, and the rest of the padding is made part of x.
namespace kiln::detail::cuda {

/// The same windows over an x that is enlarged until its padding can be the same on both sides of each axis.
ConvProblem evenly_padded(const ConvProblem& problem);

/// Makes a candidate for `evenly_padded(problem)` one for `problem`.
runtime::Candidate with_own_padding(const Context& context, runtime::Candidate candidate,
                                    const ConvProblem& problem);

}  // namespace kiln::detail::cuda
