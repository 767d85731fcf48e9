#pragma once

#include <vector>

#include "runtime/array.hpp"
#include "vulkan/product.hpp"

namespace kiln::detail::vulkan {

/// A convolution's data gradient as one product for each choice of a `runtime::ConvPhase` on every axis. The
/// arrays are dense and channels-last.
std::vector<ProductParameters> data_grad_phases(const ops::Conv& conv, const runtime::Array& dy,
                                                const runtime::Array& weight, const runtime::Array& dx);

}  // namespace kiln::detail::vulkan
