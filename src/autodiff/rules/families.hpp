#pragma once

#include <span>

#include "autodiff/rules/rules.hpp"

// The rules that have a source file for their family of ops.
namespace kiln::detail::autodiff {

// The rule of every element-wise op: its row of the table of derivatives, evaluated on tensors.
Saves saves(const ops::Map& op, std::size_t input);
AnyTensor gradient(const ops::Map& op, const RuleContext& c, std::size_t input);

Saves saves(const ops::Reduce& op, std::size_t input);
AnyTensor gradient(const ops::Reduce& op, const RuleContext& c, std::size_t input);
Saves saves(const ops::Scan& op, std::size_t input);
AnyTensor gradient(const ops::Scan& op, const RuleContext& c, std::size_t input);
Saves saves(const ops::Conv& op, std::size_t input);
AnyTensor gradient(const ops::Conv& op, const RuleContext& c, std::size_t input);
Saves saves(const ops::MaxPool& op, std::size_t input);
AnyTensor gradient(const ops::MaxPool& op, const RuleContext& c, std::size_t input);
Saves saves(const ops::ConvDataGrad& op, std::size_t input);
AnyTensor gradient(const ops::ConvDataGrad& op, const RuleContext& c, std::size_t input);
Saves saves(const ops::ConvWeightGrad& op, std::size_t input);
AnyTensor gradient(const ops::ConvWeightGrad& op, const RuleContext& c, std::size_t input);
Saves saves(const ops::MaxPoolGrad& op, std::size_t input);
AnyTensor gradient(const ops::MaxPoolGrad& op, const RuleContext& c, std::size_t input);
Saves saves(const ops::Composite& op, std::size_t input);
AnyTensor gradient(const ops::Composite& op, const RuleContext& c, std::size_t input);

/// The gradient as it leaves the formula, before any broadcast is summed over. An element-wise op's Jacobian
/// is diagonal, so this also maps a tangent forward.
Operand elementwise_gradient(const ops::Map& op, const RuleContext& c, std::size_t input);

/// The gradients of all wanted inputs, from one launch of the kernel's derived gradient.
AnyTensors kernel_gradients(const ops::Kernel& op, const PrimitiveGradient& given);

}  // namespace kiln::detail::autodiff
