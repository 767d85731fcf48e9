#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "ir/device_program.hpp"
#include "vulkan/api/capabilities.hpp"
#include "vulkan/compile/shader.hpp"

namespace kiln::detail::vulkan {

/// A program as a shader. Its parameters are the address of each input and output, then
/// that of a `LoopGuard` if `guards_loops`, then the arguments.
struct ProgramShader {
  Shader shader;
  bool guards_loops = false;
};

ProgramShader to_shader(const ir::DeviceProgram& program, const Capabilities& device);

/// Adds a program to a hand-written shader, as the function `kiln_NAME`. The shader must end its parameters
/// with the macro `PROGRAM_PARAMETERS`, which has the program's. The program may use no atomics or workgroup
/// memory.
void append_function(Shader& shader, const ir::DeviceProgram& program, const Capabilities& device);

/// The program's own part of that shader, for the user to read.
std::string kernel_source(const ir::DeviceProgram& program);

}  // namespace kiln::detail::vulkan
