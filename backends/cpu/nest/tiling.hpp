#pragma once

#include <algorithm>
#include <cstdint>

#include "codegen/nest_launch.hpp"

namespace kiln::detail::cpu {

/// The usual lanes in a tile: enough to amortize a call, and few enough that a dozen tiles fit in L1.
inline constexpr std::int64_t tile_lanes = 512;
/// A nest of a few values has this many. So has a row that is swept several times, if it then is one tile and
/// nothing is computed twice.
inline constexpr std::int64_t long_tile_lanes = 2048;

/// How a launch's space is cut into tiles, each of which spans two axes. In a nest that reduces, these are
/// the last kept and the last reduced axis, or the last two kept ones if that makes a far larger tile. A
/// strip is the tiles that hold the same rows; it is one tile if the nest does not reduce.
///
/// Nothing here depends on the number of threads, and so neither does the order of a sum.
class Tiling {
 public:
  /// A nest whose values are all bytes has room for more lanes.
  explicit Tiling(const NestLaunch& launch, bool has_only_bytes = false);

  /// Whether the inner axis is a kept one, and whether the outer axis is too.
  bool by_columns() const { return inner_axis_ < launch_.kept_rank; }
  bool spans_only_rows() const { return by_columns() && outer_axis_ < launch_.kept_rank; }

  int inner_axis() const { return inner_axis_; }
  /// Equals `inner_axis()` if the launch has only one axis.
  int outer_axis() const { return outer_axis_; }
  std::int64_t inner() const { return inner_; }
  std::int64_t outer() const { return outer_; }
  /// The least of a few sizes that a tile fits in.
  std::int64_t room() const {
    return inner_ * outer_ > tile_lanes ? std::max(lanes_, long_tile_lanes) : tile_lanes;
  }
  /// Whether a call for each line costs less than packing the lines. A loop takes the end of a line one lane
  /// at a time, unless it is whole vectors.
  bool has_long_lines() const { return outer_ == 1 || inner_ >= (inner_ % 16 == 0 ? 128 : 1024); }

  /// How far a whole tile reaches along `axis`, and how many tiles that makes.
  std::int64_t extent(int axis) const {
    return axis == inner_axis_ ? inner_ : axis == outer_axis_ ? outer_ : 1;
  }
  std::int64_t tiles_along(int axis) const;

  std::int64_t strips() const { return strips_; }
  std::int64_t tiles_per_strip() const { return tiles_per_strip_; }

  /// A bit for each of the first 64 inputs whose tile is the same everywhere, like a scalar or a short bias.
  std::uint64_t fixed_inputs() const;

  /// Likewise for the inputs that are constant along each line of a tile, like a channel's scale.
  std::uint64_t flat_inputs() const;

  /// The answer to `Driver::row_parts`.
  std::int64_t row_parts() const;

 private:
  void choose_outer_axis();
  void widen_small_tiles();

  const NestLaunch& launch_;
  std::int64_t lanes_;
  int inner_axis_;
  int outer_axis_;
  std::int64_t inner_;
  std::int64_t outer_ = 1;
  std::int64_t strips_ = 1;
  std::int64_t tiles_per_strip_ = 1;
};

}  // namespace kiln::detail::cpu
