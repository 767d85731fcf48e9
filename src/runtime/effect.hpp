#pragma once

#include <functional>
#include <span>

#include "runtime/array.hpp"

namespace kiln::detail::runtime {

class Engine;

/// Work on the host that others depend on, such as an exchange with another process. It may read its inputs,
/// and writes its results, or leaves that to a later effect which has them among its inputs.
using Effect =
    std::function<void(Engine& engine, std::span<const ArrayRef> inputs, std::span<const ArrayRef> results)>;

/// Runs it now, and in each replay of a call that is being captured, whether or not its results are used.
/// They are dense. While a command graph is being built, it is only noted there.
Arrays run_effect(Engine& engine, const Effect& effect, std::span<const ArrayRef> inputs = {},
                  std::span<const TensorSpec> results = {});

}  // namespace kiln::detail::runtime
