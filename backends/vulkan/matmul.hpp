#pragma once

#include <span>

#include "runtime/engine.hpp"
#include "vulkan/products.hpp"

namespace kiln::detail::vulkan {

/// As `runtime::Driver::run_tuned`.
runtime::Arrays run_matmul(Products& products, runtime::Engine& engine, const ops::Matmul& op,
                           const TensorSpec& result, std::span<const runtime::ArrayRef> inputs);

}  // namespace kiln::detail::vulkan
