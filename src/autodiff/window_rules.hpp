#pragma once

#include "autodiff/rules.hpp"

// The gradient rules of convolution and pooling.
namespace kiln::detail::autodiff {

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

}  // namespace kiln::detail::autodiff
