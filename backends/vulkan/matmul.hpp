#pragma once

#include <span>

#include "runtime/engine.hpp"
#include "vulkan/products.hpp"

namespace kiln::detail::vulkan {

/// As `runtime::Driver::run_tuned`.
runtime::Arrays run_matmul(Products& products, runtime::Engine& engine, const ops::Call& call,
                           const ops::Matmul& op, std::span<const runtime::ArrayRef> inputs);

}  // namespace kiln::detail::vulkan
