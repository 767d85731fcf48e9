#pragma once

#include <cstdint>
#include <vector>

#include "codegen/grid.hpp"
#include "kiln/ops/descriptors.hpp"

namespace kiln::detail {

/// A pass of a convolution in which each channel has one filter. A thread takes a run of channels at `tile`
/// adjacent pixels of a row, so that it loads each pixel once for all the taps that read it. Filters are
/// [1, C, size...], and every operand is channels-last.
struct DepthwiseProgram {
  enum class Pass : std::uint8_t {
    /// (x, filters) -> y.
    forward,
    /// (y's gradient, filters) -> x's gradient. The tile is a multiple of the last stride.
    data_grad,
    /// (y's gradient, x) -> partial sums [parts, C, size...] of the filters' gradient. A part is some
    /// segments of
    /// rows, and has a thread for each row of taps. Numbers: a segment's length, the segments of a row, and
    /// those of a part.
    weight_grad,
  };

  Pass pass;
  ops::Window window;
  int tile = 1;

  std::vector<std::int64_t> constants() const;
  ir::DeviceProgram lower(const GridSignature& signature) const;
};

}  // namespace kiln::detail
