#pragma once

#include <cstdint>
#include <string>

#include "ir/device_program.hpp"
#include "kernel/plan.hpp"

namespace kiln::detail::kernel {

/// Lowers a variant to a device program. If it may fault, the last buffer is the fault report: two i64, the
/// first nonzero after an out-of-range index. Such an index reads element 0, so bound memory is never empty.
ir::DeviceProgram lower(const Variant& variant);

/// The error message for the second i64 of a fault report.
std::string describe_fault(const Checked& program, std::span<const Shape> shapes, std::int64_t report);

}  // namespace kiln::detail::kernel
