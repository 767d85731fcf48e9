#pragma once

#include <exception>

#include "fusion/plan_cache.hpp"

namespace kiln::detail::fusion {

/// Gives each held slot its value, or the error that kept it from one. An op that fails takes with it only
/// what depends on it. Returns the first new error, if any.
std::exception_ptr run_plan(const Plan& plan, Work& work, Executor& below, PlanCache& cache);

/// The same for a queue of one op, without a plan.
std::exception_ptr run_lone_op(Work& work, Executor& below, PlanCache& cache);

}  // namespace kiln::detail::fusion
