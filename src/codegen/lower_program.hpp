#pragma once

#include <cstdint>
#include <vector>

#include "codegen/grid.hpp"
#include "core/overloaded.hpp"
#include "kiln/ops/descriptors.hpp"

// The ops that are not nests, as programs that any device can run. They are the fallback: correct for every
// dtype and layout, deterministic, and not tuned.
namespace kiln::detail {

template <class T>
concept WindowOp =
    OneOf<T, ops::Conv, ops::ConvDataGrad, ops::ConvWeightGrad, ops::MaxPool, ops::MaxPoolGrad>;

/// The product alone, without addend or activation.
ir::DeviceProgram lower(const ops::Matmul& op, const GridSignature& signature);

ir::DeviceProgram lower(const ops::Conv& op, const GridSignature& signature);
ir::DeviceProgram lower(const ops::ConvDataGrad& op, const GridSignature& signature);
ir::DeviceProgram lower(const ops::ConvWeightGrad& op, const GridSignature& signature);
ir::DeviceProgram lower(const ops::MaxPool& op, const GridSignature& signature);
ir::DeviceProgram lower(const ops::MaxPoolGrad& op, const GridSignature& signature);

ir::DeviceProgram lower(ops::Matmul::Triangle triangle, const GridSignature& signature);

// The `lower_redo` programs repair the output of a fast kernel that multiplies by zeros for absent terms. A
// third input has one element of each output line, and the line is recomputed if that is not finite.

/// A line is the channels of a pixel.
ir::DeviceProgram lower_redo(const ops::Conv& op, const GridSignature& signature);
/// A line is a segment of a column. Its length is the launch's one `Grid::number`.
ir::DeviceProgram lower_redo(ops::Matmul::Triangle triangle, const GridSignature& signature);

inline const ops::Window& window_of(const WindowOp auto& op) {
  if constexpr (requires { op.conv; }) {
    return op.conv.window;
  } else {
    return op.window;
  }
}

/// The parameters of an op that `lower` compiles into its program as constants.
template <class T>
std::vector<std::int64_t> program_constants(const T& op) {
  std::vector<std::int64_t> constants;
  if constexpr (WindowOp<T>) {
    for (const ops::WindowAxis& axis : window_of(op).axes) {
      constants.insert(constants.end(), {axis.size, axis.stride, axis.padding, axis.dilation});
    }
  }
  return constants;
}

}  // namespace kiln::detail
