#pragma once

#include <span>

#include "kiln/runtime/tuning.hpp"
#include "runtime/tuning/candidate.hpp"

namespace kiln::detail::runtime {

/// Runs a candidate once, with a workspace from the pool.
void run_candidate(const Candidate& candidate, const Operands& operands);

// The next two skip candidates that throw an `Error` or cannot be recorded, and return null if none is left.

/// The first candidate that runs. Its output stays in the operands' result.
const Candidate* first_that_runs(std::span<const Candidate> candidates, const Operands& operands);

/// The fastest candidate. Each one's time goes into the entry of `times` that has its name.
const Candidate* fastest(std::span<const Candidate> candidates, const Operands& operands,
                         std::span<TuningChoice::Candidate> times);

}  // namespace kiln::detail::runtime
