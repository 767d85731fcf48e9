#pragma once

#include "io/onnx/program.hpp"

namespace kiln::detail::onnx {

/// Folds constants, replaces what exporters spell out by big ops, drops repeated and dead nodes, and plans
/// when each value is released.
void optimize(Program& program);

}  // namespace kiln::detail::onnx
