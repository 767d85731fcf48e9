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

/// Rewrites NV's cooperative matrices as KHR's, which glslang knows only from version 13 on. NV's types do
/// not say what they are used for, so their scopes stand in: 1 for a left factor, 2 for a right one, 3 for a
/// sum.
void make_matrices_khr(Spirv& module);

}  // namespace kiln::detail::vulkan
