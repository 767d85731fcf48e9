#pragma once

#include <memory>

#include "ir/device_program.hpp"
#include "runtime/driver.hpp"
#include "vulkan/compiler.hpp"
#include "vulkan/loop_guard.hpp"
#include "vulkan/stream.hpp"

namespace kiln::detail::vulkan {

/// Compiles a program into a kernel that launches on `stream`. `guard` is null unless the device cuts loops.
std::unique_ptr<runtime::Kernel> load_program(Context& context, Compiler& compiler, Stream& stream,
                                              const LoopGuard* guard, const ir::DeviceProgram& program);

}  // namespace kiln::detail::vulkan
