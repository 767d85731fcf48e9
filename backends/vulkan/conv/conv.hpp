#pragma once

#include <span>

#include "runtime/engine.hpp"
#include "vulkan/products.hpp"

namespace kiln::detail::vulkan {

/// As `runtime::Driver::run_tuned`, for any pass but `matmul`. Each group is one product of a batch, over
/// dense channels-last tensors.
runtime::Arrays run_conv(Products& products, runtime::Engine& engine, ProductForm::Pass pass,
                         const ops::Conv& conv, const TensorSpec& result,
                         std::span<const runtime::ArrayRef> inputs);

}  // namespace kiln::detail::vulkan
