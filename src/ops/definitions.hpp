#pragma once

#include <span>

#include "core/overloaded.hpp"
#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// An op that is defined by smaller ones.
template <class T>
concept CompositeOp = std::same_as<T, Composite>;

inline bool has_definition(const ops::Op& op) { return std::holds_alternative<Composite>(op); }

/// The results of a composite op, by its definition.
AnyTensors run_definition(const Composite& op, AnyTensors inputs);

/// The same on `executor`. It moves from the inputs.
Handles run_definition(Executor& executor, const ops::Op& op, std::span<ops::Handle> inputs);

}  // namespace kiln::detail
