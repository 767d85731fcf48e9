#pragma once

#include <cstdint>
#include <span>

#include "kiln/ops/functions.hpp"

// The packed matrices of `ops::GroupedMatmul`. Their parts are the words, the scales, and any zero points.
namespace kiln::detail {

/// Every group's size is a multiple of this.
inline constexpr std::int64_t least_group_size = 32;

constexpr std::int64_t integers_per_word(int bits) { return 32 / bits; }
constexpr int default_zero_point(int bits) { return 1 << (bits - 1); }

inline std::int64_t group_size_of(int bits, const Shape& words, const Shape& scales) {
  return words[1] * integers_per_word(bits) / scales[1];
}

/// The parts as [R, G, words in a group, 1] and [R, G, 1, 1], which broadcast to the elements.
AnyTensors spread_over_groups(std::span<const AnyTensor> parts);

/// The i32 integers less their zero points, from parts that broadcast to [R, G, words, integers in a word].
AnyTensor centred_integers(int bits, std::span<const AnyTensor> spread);

/// The first `depth` elements of each row, from such parts.
AnyTensor dequantized(int bits, std::span<const AnyTensor> spread, std::int64_t depth, DType dtype);

/// How many rows of a quantized matrix to hold as reals at a time.
std::int64_t rows_at_a_time(Executor& executor, std::int64_t depth);

}  // namespace kiln::detail
