#pragma once

#include <span>

#include "kiln/runtime/tuning.hpp"
#include "runtime/candidate.hpp"

namespace kiln::detail::runtime {

/// Runs a candidate once, with a workspace from the pool.
void run_candidate(const Candidate& candidate, const Operands& operands);

// These two pass over candidates that throw an `Error` or that cannot be recorded, and give null if all do.

/// The first candidate that runs. It leaves its result behind.
const Candidate* first_that_runs(std::span<const Candidate> candidates, const Operands& operands);

/// The fastest candidate. Each one's time goes into the entry of `times` that has its name.
const Candidate* fastest(std::span<const Candidate> candidates, const Operands& operands,
                         std::span<TuningChoice::Candidate> times);

}  // namespace kiln::detail::runtime
