#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "cuda/row_tiling.hpp"

// The text and the tiles of kernels/recurrence.cu.
namespace kiln::detail::cuda {

/// All that a kernel is compiled for. Lengths, strides and the decay are arguments.
struct RecurrenceVariant {
  enum class Pass : std::uint8_t { states, result };

  static constexpr const char* name = "recurrence";
  static constexpr int longest_chunk = 1024;

  Pass pass = Pass::result;
  int sm = 0;
  DType dtype = DType::bf16;
  int key_features = 0;
  int value_features = 0;
  int access_bytes = 16;

  /// Nothing without tensor cores for a half type, or if the tiles do not fit.
  std::optional<RowTiling> tiling() const;
  std::string source() const;

  std::size_t hash() const;
  friend bool operator==(const RecurrenceVariant&, const RecurrenceVariant&) = default;
};

}  // namespace kiln::detail::cuda
