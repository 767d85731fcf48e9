#pragma once

#include <memory>
#include <span>

#include "fusion/plan.hpp"
#include "runtime/cache/compile_pool.hpp"
#include "runtime/driver.hpp"

namespace kiln::detail::fusion {

/// Starts to compile the kernels that the remaining `steps` of a running plan are likely to need, or returns
/// null. It changes nothing in `work` and does not throw. `is_exact` is as in `PlanChoice`.
std::unique_ptr<runtime::CompilePool> compile_ahead(const Work& work, std::span<const Plan::Step> steps,
                                                    bool is_exact, runtime::Engine& engine);

}  // namespace kiln::detail::fusion
