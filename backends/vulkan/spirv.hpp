#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "vulkan/capabilities.hpp"

// What GLSL has no way to say, added to the compiled module.

namespace kiln::detail::vulkan {

using Spirv = std::vector<std::uint32_t>;

/// Without these a driver may assume that there are no NaN, infinities or signed zeros.
void request_float_controls(Spirv& module, std::span<const FloatControl> controls);

/// Keeps the driver from fusing or reordering any arithmetic on floats.
void forbid_contraction(Spirv& module);

}  // namespace kiln::detail::vulkan
