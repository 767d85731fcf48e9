#pragma once

#include "autodiff/rules.hpp"

// The gradient rules of the ops that have a definition.
namespace kiln::detail::autodiff {

Saves saves(const Composite& op, std::size_t input);
AnyTensor gradient(const Composite& op, const RuleContext& c, std::size_t input);

}  // namespace kiln::detail::autodiff
