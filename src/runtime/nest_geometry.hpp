#pragma once

#include <array>
#include <cstddef>

#include "kiln/core/layout.hpp"
#include "runtime/nest_launch.hpp"

// A `NestLaunch` starts out with its space's own axes, gains its operands, and is then arranged.
namespace kiln::detail::runtime {

/// A launch's axes, outermost first.
using LaunchOrder = std::array<int, NestLaunch::max_axes>;

void set_space(NestLaunch& launch, const Shape& space);

/// Adds an operand that broadcasts to the space. `data` is the address of its first element, null for an
/// index.
void add_operand(NestLaunch& launch, std::byte* data, const Layout& layout);

/// The order in which the axes lie in memory. Where operands disagree, the first one that has a say decides,
/// so element-wise ops keep their input's layout.
LaunchOrder memory_order(const NestLaunch& launch);

/// Puts the axes in `order`, kept ones first, drops those of size 1, and merges those that every operand
/// walks as one.
void arrange(NestLaunch& launch, AxisSet reduced, const LaunchOrder& order);

}  // namespace kiln::detail::runtime
