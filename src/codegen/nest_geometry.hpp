#pragma once

#include <array>
#include <cstddef>

#include "codegen/nest_launch.hpp"
#include "kiln/core/layout.hpp"

// A `NestLaunch` is built by calling `set_space`, then `add_operand` for each operand, then `arrange`.
namespace kiln::detail {

/// A launch's axes, outermost first.
using LaunchOrder = std::array<int, NestLaunch::max_axes>;

void set_space(NestLaunch& launch, const Shape& space);

/// Adds an operand that broadcasts to the space. `data` points to its first element, or is null for an index.
void add_operand(NestLaunch& launch, std::byte* data, const Layout& layout);

/// The order in which the axes lie in memory. Where operands disagree, the first whose strides order the two
/// axes decides, so element-wise ops keep their input's layout.
LaunchOrder memory_order(const NestLaunch& launch);

/// Puts the axes in `order`, kept axes first, drops those of size 1, and merges neighbours that are
/// contiguous in every operand.
void arrange(NestLaunch& launch, AxisSet reduced, const LaunchOrder& order);

}  // namespace kiln::detail
