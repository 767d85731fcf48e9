#pragma once

#include <cstddef>
#include <exception>
#include <span>

#include "fusion/plan_cache.hpp"
#include "fusion/work.hpp"
#include "runtime/driver.hpp"

namespace kiln::detail::fusion {

/// Gives each held slot its value, or the error that kept it from one. An op that fails takes with it only
/// what depends on it. Returns the first new error, if any.
std::exception_ptr run_plan(const PlanChoice& choice, Work& work, Executor& below, PlanCache& cache);

/// `run_plan` for a queue of one op, which needs no plan.
std::exception_ptr run_lone_op(Work& work, Executor& below, PlanCache& cache);

/// The engine whose arrays are the handles of `below`, or null.
runtime::Engine* engine_of(Executor& below);

// Updates of cells that were set to results of a queue. A cell keeps its previous value until the next one is
// known to be good, or lets the launch that computes the next value overwrite it.

/// Must run before the queue determines which tensors are held.
void prepare_updates(Work& work);

/// `below.run` for a launch that writes `result_slots`. If it throws, intact inputs stay in `inputs`.
Handles run_launch(Work& work, Executor& below, const ops::Call& call, std::span<ops::Handle> inputs,
                   std::span<const std::size_t> result_slots);

/// Publishes the updates' outcomes, after the queue's other results. Returns any new error.
std::exception_ptr finish_updates(Work& work, Executor& below);

}  // namespace kiln::detail::fusion
