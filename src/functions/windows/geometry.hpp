#pragma once

#include <string_view>
#include <utility>

#include "core/shape_math.hpp"
#include "kiln/ops/functions.hpp"

// From the options of convolution and pooling to an `ops::Window`. `op` names the caller in errors, and
// `input` is [N, C, spatial...].
namespace kiln::detail {

/// The positions from a window's first tap to its last.
inline std::int64_t extent(const ops::WindowAxis& axis) { return (axis.size - 1) * axis.dilation + 1; }

/// A vector, shaped to broadcast along `axis` of a tensor with `rank` axes.
inline AnyTensor along_axis(AnyTensor vector, int axis, int rank) {
  const Shape shape = line_shape(rank - axis, 0, vector.shape()[0]);
  return reshape(std::move(vector), shape);
}

/// Whether `x`, which has `rank` spatial axes, is one sample without a batch axis.
bool is_unbatched(std::string_view op, const AnyTensor& x, int rank);

/// A window without its padding and output sizes.
ops::Window slide(std::string_view op, const Shape& input, const Sizes& size, const Sizes& stride,
                  const Sizes& dilation);

ops::Window conv_window(std::string_view op, const Shape& input, const Shape& weight,
                        const ConvOptions& options);
ops::Window pool_window(std::string_view op, const Shape& input, const Sizes& size,
                        const MaxPoolOptions& options);

/// The sum of each window of a floating x.
AnyTensor window_sums(AnyTensor x, const ops::Window& window);

/// For each of `ops::MaxPool`'s taps, its row-major position in the input's spatial axes, or -1 in padding.
AnyTensor positions_of_taps(const ops::Window& window, const AnyTensor& taps);

}  // namespace kiln::detail
