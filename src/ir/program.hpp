#pragma once

#include "ir/word.hpp"
#include "kiln/ir/program.hpp"

namespace kiln::detail::ir {

using kiln::ir::Program;
using kiln::ir::Statement;

/// Throws an `Error` if a value is used out of scope or with the wrong type, or an input is written.
void validate(const Program& program);

}  // namespace kiln::detail::ir
