#pragma once

#include <span>

#include "core/overloaded.hpp"
#include "kiln/ops/executor.hpp"

namespace kiln::detail {

/// An op that is defined by smaller ones.
template <class T>
concept CompositeOp = std::same_as<T, Composite>;

inline bool has_definition(const ops::Op& op) { return std::holds_alternative<Composite>(op); }

/// Runs the definition of a composite op on `executor`. It moves from the inputs.
Handles run_definition(Executor& executor, const ops::Op& op, std::span<ops::Handle> inputs);

}  // namespace kiln::detail
