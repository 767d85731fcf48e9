#pragma once

#include <cstdint>

namespace kiln::detail {

/// Folds `value` into a running hash. The result is for in-memory tables and must not be persisted.
constexpr std::uint64_t hash_combine(std::uint64_t hash, std::uint64_t value) {
  const std::uint64_t mixed = (hash ^ value) * 0x9E3779B97F4A7C15ULL;
  return mixed ^ (mixed >> 32);
}

/// FNV-1a of a range of characters or bytes. The algorithm is fixed, so the result may be persisted.
constexpr std::uint64_t stable_hash(const auto& bytes, std::uint64_t hash = 0xCBF29CE484222325ULL) {
  for (const auto byte : bytes) hash = (hash ^ static_cast<std::uint8_t>(byte)) * 0x100000001B3ULL;
  return hash;
}

}  // namespace kiln::detail
