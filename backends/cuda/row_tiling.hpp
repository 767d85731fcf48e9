#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kiln/core/dtype.hpp"

// The host's side of kernels/row_tiles.cuh, which explains the terms.
namespace kiln::detail::cuda {

struct RowTiling {
  enum class Units : std::uint8_t { hopper, half, tf32, plain };

  /// Beyond this, a thread's sums no longer fit in its registers.
  static constexpr int most_features = 256;

  /// The fastest for a dtype.
  static Units units_for(int sm, DType dtype, bool allows_tf32);

  int block_rows() const { return 16 * slabs * warps; }
  /// What a row takes of a tile.
  int row_bytes(int features) const;

  /// With a shorter step and then with fewer warps, until the tiles fit in shared memory. Nothing if they
  /// never do. The sizes are those of a row that streams and of one that the block owns.
  std::optional<RowTiling> fitted(int sm, int passing_bytes, int own_bytes) const;

  /// The text that a kernel of these tiles follows.
  std::string source(int access_bytes) const;

  Units units = Units::plain;
  DType dtype = DType::f32;
  int warps = 4;
  int slabs = 1;
  int step = 32;
  int resident = 1;
  int shared_bytes = 0;
};

}  // namespace kiln::detail::cuda
