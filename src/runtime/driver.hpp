#pragma once

#include "ir/device_program.hpp"
#include "kiln/runtime/driver.hpp"

namespace kiln::detail::runtime {

class Engine;

using Binding = Driver::Binding;
using Kernel = Driver::Kernel;
using CommandGraph = Driver::CommandGraph;
using Completion = Driver::Completion;

}  // namespace kiln::detail::runtime
