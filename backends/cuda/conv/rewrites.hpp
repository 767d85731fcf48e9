#pragma once

#include <optional>

#include "cuda/api/context.hpp"
#include "cuda/conv/problem.hpp"
#include "runtime/tuning/candidate.hpp"

// Rewrites of a convolution into one that cuDNN runs rightly, or faster.
namespace kiln::detail::cuda {

// cuDNN accepts different paddings before and after an axis, but some of its engines then compute a wrong
// gradient. So it gets only equal ones, and the rest of the padding is made part of x.

/// The same windows over an x that is enlarged until its padding can be the same on both sides of each axis.
ConvProblem evenly_padded(const ConvProblem& problem);

/// Wraps a candidate for `evenly_padded(problem)` so that it solves `problem`.
runtime::Candidate with_own_padding(const PrimaryContext& context, runtime::Candidate candidate,
                                    const ConvProblem& problem);

// Tensor cores need many input channels, and an image has few. So it is regrouped by space-to-depth: the
// pixels of one stride along each axis, and of the whole window along the last, become the channels of one.

/// The convolution of stride 1 over such pixels, if `problem` is a strided one over few channels.
std::optional<ConvProblem> regrouped(const ConvProblem& problem);

/// Wraps a candidate for `regrouped(problem)` so that it solves `problem`.
runtime::Candidate with_regrouping(const PrimaryContext& context, runtime::Candidate candidate,
                                   const ConvProblem& problem);

}  // namespace kiln::detail::cuda
