#pragma once

#include <optional>

#include "cuda/context.hpp"
#include "cuda/conv/problem.hpp"
#include "runtime/candidate.hpp"

// Tensor cores need many input channels, and an image has few. So its pixels are regrouped: those of one
// stride along each axis, and of the whole window along the last, become the channels of one.
namespace kiln::detail::cuda {

/// The convolution of stride 1 over such pixels, if `problem` is a strided one over few channels.
std::optional<ConvProblem> regrouped(const ConvProblem& problem);

/// Makes a candidate for `regrouped(problem)` one for `problem`.
runtime::Candidate with_regrouping(const Context& context, runtime::Candidate candidate,
                                   const ConvProblem& problem);

}  // namespace kiln::detail::cuda
