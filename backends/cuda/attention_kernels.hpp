#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "cuda/row_tiling.hpp"

// The text and the tiles of kernels/attention.cu.
namespace kiln::detail::cuda {

/// All that a kernel is compiled for. Lengths, strides and the causal mask are arguments.
struct AttentionVariant {
  enum class Pass : std::uint8_t { forward, query_grad, key_grad };

  static constexpr const char* name = "attention";

  Pass pass = Pass::forward;
  int sm = 0;
  DType dtype = DType::f32;
  int key_features = 0;
  int value_features = 0;
  int access_bytes = 16;
  bool tf32 = false;
  std::optional<DType> mask = {};
  bool has_dropout = false;
  bool has_positive_scale = false;

  /// Nothing if even the smallest tiles do not fit in shared memory.
  std::optional<RowTiling> tiling() const;
  std::string source() const;

  std::size_t hash() const;
  friend bool operator==(const AttentionVariant&, const AttentionVariant&) = default;
};

}  // namespace kiln::detail::cuda
