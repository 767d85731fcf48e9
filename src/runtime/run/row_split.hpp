#pragma once

#include <cstdint>
#include <functional>

#include "codegen/nest_launch.hpp"
#include "runtime/memory/pool.hpp"

namespace kiln::detail::runtime {

/// Runs a reducing nest with its rows cut into about `parts` parts, as a series of calls of `launch`. Returns
/// false, having done nothing, if the rows cannot be cut.
bool launch_in_parts(const NestLaunch& whole, std::int64_t parts, MemoryPool& pool,
                     const std::function<void(const NestLaunch&)>& launch);

}  // namespace kiln::detail::runtime
