#pragma once

#include "autodiff/rules.hpp"

namespace kiln::detail::autodiff {

Saves saves(const ops::Reduce& op, std::size_t input);
AnyTensor gradient(const ops::Reduce& op, const RuleContext& c, std::size_t input);

Saves saves(const ops::Scan& op, std::size_t input);
AnyTensor gradient(const ops::Scan& op, const RuleContext& c, std::size_t input);

}  // namespace kiln::detail::autodiff
