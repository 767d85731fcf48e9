#pragma once

#include "runtime/candidate.hpp"
#include "vulkan/conv/fold_weights.hpp"
#include "vulkan/products.hpp"

namespace kiln::detail::vulkan {

/// The ways to run a convolution's data gradient on dense channels-last arrays: a product for each choice of
/// a `runtime::ConvPhase` on every axis, or fewer products of folded phases.
runtime::Candidates data_grad_candidates(Products& products, WeightFolder& folder, const ops::Conv& conv,
                                         const runtime::Operands& operands);

}  // namespace kiln::detail::vulkan
