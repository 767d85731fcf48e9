#pragma once

#include <cstdint>

#include "codegen/nest_launch.hpp"

namespace kiln::detail::cpu {

/// The most lanes in a tile: enough to amortize a call, and few enough that a dozen tiles fit in L1.
inline constexpr std::int64_t tile_lanes = 512;
/// A row of up to this many points that is swept several times is one tile, so nothing is computed twice.
inline constexpr std::int64_t long_tile_lanes = 2048;

/// How a launch's space is cut into tiles, each of which spans two axes. In a nest that reduces, these are
/// the last kept and the last reduced axis. A strip is the tiles that hold the same rows; it is one tile if
/// the nest does not reduce.
///
/// Nothing here depends on the number of threads, and so neither does the order of a sum.
class Tiling {
 public:
  explicit Tiling(const NestLaunch& launch);

  int inner_axis() const { return inner_axis_; }
  /// Equals `inner_axis()` if the launch has only one axis.
  int outer_axis() const { return outer_axis_; }
  std::int64_t inner() const { return inner_; }
  std::int64_t outer() const { return outer_; }

  /// How far a whole tile reaches along `axis`, and how many tiles that makes.
  std::int64_t extent(int axis) const {
    return axis == inner_axis_ ? inner_ : axis == outer_axis_ ? outer_ : 1;
  }
  std::int64_t tiles_along(int axis) const;

  std::int64_t strips() const { return strips_; }
  std::int64_t tiles_per_strip() const { return tiles_per_strip_; }

  /// A bit for each of the first 64 inputs whose tile is the same everywhere, like a scalar or a short bias.
  std::uint64_t fixed_inputs() const;

  /// The answer to `Driver::row_parts`.
  std::int64_t row_parts() const;

 private:
  void choose_outer_axis();

  const NestLaunch& launch_;
  int inner_axis_;
  int outer_axis_;
  std::int64_t inner_;
  std::int64_t outer_ = 1;
  std::int64_t strips_ = 1;
  std::int64_t tiles_per_strip_ = 1;
};

}  // namespace kiln::detail::cpu
