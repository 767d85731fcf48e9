#pragma once

#include <memory>

#include "cpu/kernels/kernels.hpp"
#include "ir/device_program.hpp"
#include "runtime/driver.hpp"

namespace kiln::detail::cpu {

/// Whether an access outside a buffer's binding is an `Error`.
enum class Bounds : bool { trusted, checked };

/// A kernel that interprets a copy of `program`, with a lane for each thread of a workgroup. The lanes run in
/// lockstep, so barriers cost nothing, and a mask tracks the active lanes in branches and loops.
std::unique_ptr<runtime::Kernel> interpret(const Kernels& kernels, const ir::DeviceProgram& program,
                                           Bounds bounds = Bounds::trusted);

}  // namespace kiln::detail::cpu
