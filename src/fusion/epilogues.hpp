#pragma once

#include "fusion/plan.hpp"

namespace kiln::detail::fusion {

/// Whether the call is a product, or a convolution that may be one, in a half type.
bool takes_epilogue(const ops::Call& call);

/// Whether the tensor outgrows a GPU's cache, so that sparing a pass over it repays some small launches.
/// While a candidate is forced, every size does.
bool repays_fusing(const TensorSpec& spec);

/// Joins each such product with a later group that reads its result, and whose provider
/// `follows_products`. The groups stay as they were formed, so running the two apart costs what it would have
/// without this.
void join_epilogues(std::vector<Plan::Step>& steps, const Work& work);

}  // namespace kiln::detail::fusion
