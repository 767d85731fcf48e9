#pragma once

#include <cstdint>
#include <string>

#include "ir/device_program.hpp"
#include "kernel/plan.hpp"

namespace kiln::detail::kernel {

/// The program for a driver. If the variant may fault, its last buffer is the report of an index out of
/// range: two i64, of which the first is then not zero. Bound memory must have at least one element, which
/// such an index stands for.
ir::DeviceProgram lower(const Variant& variant);

/// What the second i64 of a report means.
std::string describe_fault(const Checked& program, std::span<const Shape> shapes, std::int64_t report);

}  // namespace kiln::detail::kernel
