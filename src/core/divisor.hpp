#pragma once

#include <bit>
#include <cstdint>

namespace kiln::detail {

/// A positive number below 2^31, prepared for a GPU to divide by (Granlund and Montgomery, 1994). For `n`
/// below 2^31, `n / value` is `(high_word(n * multiplier) + n) >> bit_width(value - 1)`.
struct Divisor {
  Divisor() = default;
  explicit Divisor(std::int64_t divisor) : value(static_cast<std::int32_t>(divisor)) {
    const auto wide = static_cast<std::uint64_t>(divisor);
    multiplier = static_cast<std::uint32_t>(((std::bit_ceil(wide) - wide) << 32) / wide + 1);
  }

  std::int32_t value = 1;
  std::uint32_t multiplier = 1;
};

}  // namespace kiln::detail
