#pragma once

#include <string>
#include <string_view>

#include "ir/device_program.hpp"

namespace kiln::detail::cuda {

/// The program in CUDA C++, to be compiled after the prelude.
std::string kernel_source(const ir::DeviceProgram& program);
/// The program as a device function of that name, for a hand-written kernel to call. It takes the buffers,
/// and then the arguments.
std::string function_source(const ir::DeviceProgram& program);

/// The shared memory that a launch must ask for: all of it if it is too much to declare statically, or none.
int dynamic_shared_bytes(const ir::DeviceProgram& program);

/// The name of the kernel in that source. It has a prefix, as a program may be named like a math function.
std::string entry_point(const ir::DeviceProgram& program);

/// How device code spells the type of an element in memory.
std::string_view storage_type(DType dtype);

}  // namespace kiln::detail::cuda
