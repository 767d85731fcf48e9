#pragma once

#include <cstdint>

namespace kiln::detail {

/// Folds `value` into a running hash. For tables in memory: the result is not meant to be stored.
constexpr std::uint64_t hash_combine(std::uint64_t hash, std::uint64_t value) {
  const std::uint64_t mixed = (hash ^ value) * 0x9E3779B97F4A7C15ULL;
  return mixed ^ (mixed >> 32);
}

}  // namespace kiln::detail
