#pragma once

#include <functional>
#include <span>

#include "runtime/array.hpp"

namespace kiln::detail::runtime {

class Engine;

/// Host work that a replay must repeat, such as an exchange with another process. It may read its inputs, and
/// either writes its results or leaves that to a later effect that takes them as inputs.
using Effect =
    std::function<void(Engine& engine, std::span<const ArrayRef> inputs, std::span<const ArrayRef> results)>;

/// Runs `effect` now, and in each replay of a call that is being captured, even if its results are unused.
/// The results are dense. While a command graph is being built, the effect is only added to the graph.
Arrays run_effect(Engine& engine, const Effect& effect, std::span<const ArrayRef> inputs = {},
                  std::span<const TensorSpec> results = {});

}  // namespace kiln::detail::runtime
