#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "kiln/core/dtype.hpp"

// The text and the tiles of the attention kernels. kernels/attention_tiles.cuh explains the terms.
namespace kiln::detail::cuda {

struct AttentionTiling {
  int warps = 0;
  int slabs = 0;
  int step = 0;
  int shared_bytes = 0;

  int block_rows() const { return 16 * slabs * warps; }
};

/// All that a kernel is compiled for. Lengths, strides and the causal mask are arguments.
struct AttentionVariant {
  enum class Pass : std::uint8_t { forward, query_grad, key_grad };

  /// Beyond this, a thread's sums no longer fit in its registers.
  static constexpr int most_features = 256;

  Pass pass = Pass::forward;
  int sm = 0;
  DType dtype = DType::f32;
  int key_features = 0;
  int value_features = 0;
  int access_bytes = 16;
  bool tf32 = false;
  std::optional<DType> mask = {};
  bool has_dropout = false;

  /// Nothing if even the smallest tiles do not fit in shared memory.
  std::optional<AttentionTiling> tiling() const;
  /// Holds `kiln_attention`.
  std::string source() const;

  std::size_t hash() const;
  friend bool operator==(const AttentionVariant&, const AttentionVariant&) = default;
};

}  // namespace kiln::detail::cuda
