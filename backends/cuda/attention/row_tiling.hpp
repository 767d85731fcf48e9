#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kiln/core/dtype.hpp"

// The host's side of kernels/row_tiles.cuh, which explains the terms.
namespace kiln::detail::cuda {

struct RowTiling {
  enum class Instruction : std::uint8_t { wgmma, mma_half, mma_tf32, fma };

  /// With more features, a thread's accumulators no longer fit in its registers.
  static constexpr int most_features = 256;

  /// Returns the fastest instruction that the architecture has for the dtype.
  static Instruction instruction_for(int sm, DType dtype, bool allows_tf32);

  int block_rows() const { return 16 * m_tiles * warps; }
  /// Returns the shared memory that one row of a tile takes, with its padding.
  int row_bytes(int features) const;

  /// Halves `step_rows` and then the warps until the tiles fit in shared memory, or returns nothing if they
  /// never do. The sizes are those of one streamed row and of one row that the block owns.
  std::optional<RowTiling> fitted(int sm, int streamed_bytes, int own_bytes) const;

  /// Returns the constants and headers that must precede a kernel on these tiles.
  std::string source(int access_bytes) const;

  Instruction instruction = Instruction::fma;
  DType dtype = DType::f32;
  int warps = 4;
  int m_tiles = 1;
  int step_rows = 32;
  int resident = 1;
  /// How many streamed tiles shared memory holds.
  int stages = 2;
  int shared_bytes = 0;
};

}  // namespace kiln::detail::cuda
