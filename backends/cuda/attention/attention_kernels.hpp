#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "common/attention_call.hpp"
#include "cuda/attention/row_tiling.hpp"

// Chooses the tiles of kernels/attention.cu and assembles its source.
namespace kiln::detail::cuda {

/// The compile-time parameters of a kernel. Lengths, strides and the causal mask are run-time arguments.
struct AttentionVariant {
  using Pass = common::AttentionPass;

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
  /// Whether tensor maps can describe the arrays.
  bool suits_tma = false;
  /// Whether there are enough queries for blocks of several warpgroups to fill the GPU.
  bool is_large = false;

  bool uses_tma() const;
  /// Returns nothing if even the smallest tiles do not fit in shared memory.
  std::optional<RowTiling> tiling() const;
  std::string source() const;

  std::size_t hash() const;
  friend bool operator==(const AttentionVariant&, const AttentionVariant&) = default;
};

/// The kernel of kernels/attention_mask.cu. Each of its blocks takes 64 keys.
struct MaskVariant {
  static constexpr const char* name = "attention_mask";

  DType dtype = DType::boolean;

  static std::optional<RowTiling> tiling() { return RowTiling(); }
  std::string source() const;

  std::size_t hash() const { return static_cast<std::size_t>(dtype); }
  friend bool operator==(const MaskVariant&, const MaskVariant&) = default;
};

}  // namespace kiln::detail::cuda
