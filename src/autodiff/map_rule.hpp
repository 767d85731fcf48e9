#pragma once

#include "autodiff/rules.hpp"

// The rule of every element-wise op: its row of the table of derivatives, evaluated on tensors.
namespace kiln::detail::autodiff {

Saves saves(const ops::Map& op, std::size_t input);
AnyTensor gradient(const ops::Map& op, const RuleContext& c, std::size_t input);

}  // namespace kiln::detail::autodiff
