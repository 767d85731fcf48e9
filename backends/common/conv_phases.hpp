#pragma once

#include <cstdint>
#include <vector>

#include "kiln/ops/descriptors.hpp"

namespace kiln::detail::common {

/// The input positions of one axis of a convolution that share a residue modulo the stride. The same taps
/// reach them all, so their gradient is a convolution of stride 1 over only those taps:
///
///     dx[residue + stride * j] = sum over m of dy[j + shift - m * shift_step] * w[first_tap + m * tap_step]
///
/// for `j` below `positions` and `m` below `taps`, without the terms that fall outside `dy`. No zeros are
/// inserted, and no two phases write the same element. With several axes, each choice of one phase for
/// every axis is such a convolution.
struct ConvPhase {
  std::int64_t residue = 0;
  std::int64_t positions = 0;
  /// Zero if the stride skips these positions, whose gradient is then zero.
  std::int64_t taps = 0;
  std::int64_t first_tap = 0;
  std::int64_t tap_step = 1;
  std::int64_t shift = 0;
  std::int64_t shift_step = 1;
};

/// The non-empty phases, by increasing residue.
std::vector<ConvPhase> conv_phases(const ops::WindowAxis& axis);

}  // namespace kiln::detail::common
