#pragma once

#include "ir/word.hpp"
#include "kiln/ir/device_program.hpp"

namespace kiln::detail::ir {

using kiln::ir::DeviceProgram;
using kiln::ir::Statement;

/// Throws an `Error` if a value is used out of scope or with the wrong type, or an input is written.
void validate(const DeviceProgram& program);

}  // namespace kiln::detail::ir
