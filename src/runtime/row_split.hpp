#pragma once

#include <cstdint>
#include <functional>

#include "runtime/memory_pool.hpp"
#include "runtime/nest_launch.hpp"

namespace kiln::detail::runtime {

/// Runs a reducing nest with its rows cut into about `parts` parts, as a series of calls of `launch`. Returns
/// false, having done nothing, if the rows cannot be cut.
bool launch_in_parts(const NestLaunch& whole, std::int64_t parts, MemoryPool& pool,
                     const std::function<void(const NestLaunch&)>& launch);

}  // namespace kiln::detail::runtime
