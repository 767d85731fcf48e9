#pragma once

#include <functional>
#include <span>

#include "runtime/array.hpp"

namespace kiln::detail::runtime {

class Engine;

/// Work on the host that others depend on, such as an exchange with another process. It may read its inputs.
using Effect = std::function<Arrays(Engine& engine, std::span<const ArrayRef> inputs)>;

/// Runs it now, and in each replay of a call that is being captured, whether or not its results are used.
Arrays run_effect(Engine& engine, const Effect& effect, std::span<const ArrayRef> inputs = {});

}  // namespace kiln::detail::runtime
