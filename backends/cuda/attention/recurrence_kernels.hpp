#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "cuda/attention/row_tiling.hpp"

// Chooses the tiles of kernels/recurrence.cu and assembles its source.
namespace kiln::detail::cuda {

/// The compile-time parameters of a kernel. Lengths, strides and the decay are run-time arguments.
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

  /// Returns nothing unless the dtype is a half type with tensor cores and the tiles fit in shared memory.
  std::optional<RowTiling> tiling() const;
  std::string source() const;

  std::size_t hash() const;
  friend bool operator==(const RecurrenceVariant&, const RecurrenceVariant&) = default;
};

}  // namespace kiln::detail::cuda
