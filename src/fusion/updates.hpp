#pragma once

#include <cstddef>
#include <exception>
#include <span>

#include "fusion/work.hpp"

// The cells that were set to results of a queue. Each keeps its previous value until the next one is known to
// be good, or lets the one launch that computes the next one write over it.
namespace kiln::detail::fusion {

/// Comes before the queue finds out which tensors are held.
void prepare_updates(Work& work);

/// `below.run`, for a launch whose results go to these slots. If it throws, the inputs that are still intact
/// are in their places.
Handles run_launch(Work& work, Executor& below, const ops::Call& call, std::span<ops::Handle> inputs,
                   std::span<const std::size_t> result_slots);

/// Gives each outcome its value, after the queue has done so for its other tensors. Returns any new error.
std::exception_ptr finish_updates(Work& work, Executor& below);

}  // namespace kiln::detail::fusion
