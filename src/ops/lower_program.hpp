#pragma once

#include <cstdint>
#include <vector>

#include "core/overloaded.hpp"
#include "kiln/ops/descriptors.hpp"
#include "ops/grid.hpp"

// The ops whose accesses are not strided, as programs that any device can run. They are the general path:
// right for every dtype and layout, deterministic, and not tuned.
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

ir::DeviceProgram lower(const TriangularProduct& op, const GridSignature& signature);

// These two mend the output of a faster form of the op. A third input has one element of each line of the
// output, and a line is computed again if that element is not finite.

/// A line is the channels of a pixel.
ir::DeviceProgram lower_redo(const ops::Conv& op, const GridSignature& signature);
/// A line is a part of a column. The launch's number is how many rows it has.
ir::DeviceProgram lower_redo(const TriangularProduct& op, const GridSignature& signature);

inline const ops::Window& window_of(const WindowOp auto& op) {
  if constexpr (requires { op.conv; }) {
    return op.conv.window;
  } else {
    return op.window;
  }
}

/// The numbers of an op that `lower` builds into its program.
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
