#pragma once

#include <span>

#include "runtime/engine.hpp"
#include "vulkan/conv/dgrad_phases.hpp"
#include "vulkan/matmul/products.hpp"

namespace kiln::detail::vulkan {

/// Runs the fastest candidate for any pass but `matmul`, or returns no results if there is none. Each group
/// is one product of a batch, over dense channels-last tensors.
runtime::Arrays run_conv(Products& products, DataGradients& data_gradients, runtime::Engine& engine,
                         const ops::Call& call, ProductForm::Pass pass, const ops::Conv& conv,
                         std::span<const runtime::ArrayRef> inputs);

}  // namespace kiln::detail::vulkan
