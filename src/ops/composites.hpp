#pragma once

#include <string_view>

#include "ops/shape_rules.hpp"

namespace kiln::detail {

std::string_view name_of(const Composite& op);

/// The shape rule of a composite op. It throws if the inputs do not suit the op.
SmallVector<TensorSpec, 4> results_of(const Composite& op, Specs inputs);

}  // namespace kiln::detail
