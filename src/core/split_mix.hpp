#pragma once

#include <cstdint>

namespace kiln::detail {

/// SplitMix64 (Steele et al., 2014), for persisted values, which must not depend on the standard library.
constexpr std::uint64_t split_mix(std::uint64_t& state) {
  std::uint64_t x = state += 0x9E3779B97F4A7C15ULL;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

}  // namespace kiln::detail
