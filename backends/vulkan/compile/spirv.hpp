#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "vulkan/api/capabilities.hpp"

// These patch a compiled module with what GLSL cannot express.

namespace kiln::detail::vulkan {

using Spirv = std::vector<std::uint32_t>;

/// Without float controls, a driver may assume that there are no NaN, infinities or signed zeros.
void request_float_controls(Spirv& module, std::span<const FloatControl> controls);

/// Keeps the driver from fusing or reordering any arithmetic on floats.
void forbid_contraction(Spirv& module);

/// Rewrites NV's cooperative matrices as KHR's, which glslang knows only from version 13 on. NV's types do
/// not say what they are used for, so their scopes stand in: 1 for A, 2 for B, 3 for an accumulator.
void make_matrices_khr(Spirv& module);

/// Turns every f16 into a bf16, for which most versions of glslang have no type. The module must only move or
/// widen such values, and multiply KHR's cooperative matrices of them.
void make_halves_bf16(Spirv& module);

}  // namespace kiln::detail::vulkan
