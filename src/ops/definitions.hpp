#pragma once

#include <span>

#include "core/overloaded.hpp"
#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// An op that is defined by smaller ones.
template <class T>
concept CompositeOp = std::same_as<T, Composite>;

inline bool has_definition(const ops::Op& op) { return std::holds_alternative<Composite>(op); }

// The definitions that have files of their own. They may move from the inputs.
AnyTensors define(const Attention& op, AnyTensors& inputs);
AnyTensors define(const AttentionGrad& op, AnyTensors& inputs);
AnyTensors define(const Recurrence& op, AnyTensors& inputs);
AnyTensors define(const TriangularProduct& op, AnyTensors& inputs);
AnyTensors define(const SgdUpdate& op, AnyTensors& inputs);
AnyTensors define(const AdamUpdate& op, AnyTensors& inputs);
AnyTensors define(const RmsPropUpdate& op, AnyTensors& inputs);
AnyTensors define(const AdagradUpdate& op, AnyTensors& inputs);
AnyTensors define(const MuonUpdate& op, AnyTensors& inputs);

/// The results of a composite op, by its definition.
AnyTensors run_definition(const Composite& op, AnyTensors inputs);

/// The same on `executor`. It moves from the inputs.
Handles run_definition(Executor& executor, const ops::Op& op, std::span<ops::Handle> inputs);

}  // namespace kiln::detail
