#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "kiln/core/small_vector.hpp"
#include "kiln/ops/descriptors.hpp"

// Arrangements of the `ConvPhase`s of a data gradient as matrix products on a GPU. A product's rows are
// blocks of neighbouring input pixels, and its sum runs over taps and output channels. Its columns are the
// input channels of one pixel of the block, or of several if their phases are *folded* together. Folded
// phases share their reads of dy and fill wide tiles, but each multiplies by zeros at the taps that only
// others have.
namespace kiln::detail::common {

/// For a position `j`, a group, `i` below `width`, and `m` below the group's taps:
///
///     x = origin + span * stride * j + residue + i
///     y = span * j + shift - m * shift_step
///     dx[x] = sum over m of dy[y] * w[(x + padding - y * stride) / dilation]
///
/// where out-of-range terms count as zero.
struct PhaseAxis {
  struct Group {
    std::int64_t residue;
    std::int64_t taps;
    std::int64_t shift;
  };

  /// The least `y` of position 0.
  std::int64_t lowest_shift() const;

  std::int64_t positions = 1;
  std::int64_t origin = 0;
  std::int64_t span = 1;
  std::int64_t width = 1;
  std::int64_t shift_step = 1;
  /// Sorted by decreasing number of taps.
  std::vector<Group> groups = {};
};

/// There is a product for each choice of one group on every axis.
struct PhaseForm {
  std::int64_t products() const;
  /// The rows of a product for each image.
  std::int64_t positions() const;
  /// The columns of a product for each input channel.
  std::int64_t width() const;
  /// The most columns that always lie side by side in dx, all inside it or all outside.
  std::int64_t packet(const ops::Window& window, std::int64_t in_channels) const;
  /// The number of taps in the first product, which has the most, and in all products together.
  std::int64_t most_taps() const;
  std::int64_t all_taps() const;

  std::string_view name;
  std::vector<PhaseAxis> axes;
};

/// The forms that may be the fastest for the window. The first, "phases", folds nothing.
std::vector<PhaseForm> phase_forms(const ops::Window& window, std::int64_t in_channels);

/// One group for each axis.
using PhaseProduct = SmallVector<PhaseAxis::Group, 3>;

/// All products of the form, starting with the one that has the most taps.
std::vector<PhaseProduct> list_products(const PhaseForm& form);

}  // namespace kiln::detail::common
