#pragma once

#include <memory>

#include "ir/device_program.hpp"
#include "runtime/driver.hpp"
#include "vulkan/api/stream.hpp"
#include "vulkan/compile/compiler.hpp"
#include "vulkan/compile/loop_guard.hpp"

namespace kiln::detail::vulkan {

/// Compiles a program into a kernel that launches on `stream`. `guard` is null unless the device cuts loops.
std::unique_ptr<runtime::Kernel> load_program(LogicalDevice& context, Compiler& compiler, Stream& stream,
                                              const LoopGuard* guard, const ir::DeviceProgram& program);

}  // namespace kiln::detail::vulkan
