#pragma once

#include <vector>

#include "io/onnx/file/model_file.hpp"
#include "io/onnx/load/lower.hpp"

namespace kiln::detail::onnx {

/// Reads the stored tensors. Each becomes a constant of the program, or one of the parameters and buffers
/// that are returned.
std::vector<Weight> read_weights(ModelFile& file, Lowered& lowered, Executor& device);

}  // namespace kiln::detail::onnx
