#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace kiln::detail::cpu::simd {

/// Philox4x32-10 (Salmon et al., 2011), with zeros in the upper half of the counter.
[[gnu::always_inline]] inline std::array<std::uint32_t, 4> philox_block(std::uint64_t key,
                                                                        std::uint64_t counter) {
  const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  const auto high = [](std::uint64_t value) { return static_cast<std::uint32_t>(value >> 32); };
  std::uint32_t x0 = low(counter);
  std::uint32_t x1 = high(counter);
  std::uint32_t x2 = 0;
  std::uint32_t x3 = 0;
#pragma GCC unroll 10
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * x0;
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * x2;
    x0 = high(second) ^ x1 ^ (low(key) + round * 0x9E3779B9U);
    x1 = low(second);
    x2 = high(first) ^ x3 ^ (high(key) + round * 0xBB67AE85U);
    x3 = low(first);
  }
  return {x0, x1, x2, x3};
}

template <class T>
std::uint32_t philox(T key, T counter, T word) {
  return philox_block(static_cast<std::uint64_t>(key), static_cast<std::uint64_t>(counter))[word & 3];
}

/// `philox` over i64 lanes. Neighbours mostly want words of one block, which is then computed once.
inline void philox_loop(std::int64_t lanes, void* result, const void* a, const void* b, const void* c) {
  constexpr std::int64_t batch = 256;
  for (std::int64_t first = 0; first < lanes; first += batch) {
    const std::int64_t count = std::min(batch, lanes - first);
    const std::uint64_t* const keys = static_cast<const std::uint64_t*>(a) + first;
    const std::uint64_t* const counters = static_cast<const std::uint64_t*>(b) + first;
    const std::uint64_t* const wanted = static_cast<const std::uint64_t*>(c) + first;

    std::uint32_t block_of[batch];
    block_of[0] = 0;
    for (std::int64_t i = 1; i < count; ++i) {
      block_of[i] = ((keys[i] ^ keys[i - 1]) | (counters[i] ^ counters[i - 1])) != 0 ? 1 : 0;
    }
    std::uint64_t block_keys[batch];
    std::uint64_t block_counters[batch];
    std::uint32_t last = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      last += block_of[i];
      block_of[i] = last;
      block_keys[last] = keys[i];
      block_counters[last] = counters[i];
    }

    std::uint32_t words[4][batch];
    for (std::int64_t block = 0; block <= last; ++block) {
      const auto [x0, x1, x2, x3] = philox_block(block_keys[block], block_counters[block]);
      words[0][block] = x0;
      words[1][block] = x1;
      words[2][block] = x2;
      words[3][block] = x3;
    }
    std::uint64_t* const out = static_cast<std::uint64_t*>(result) + first;
    for (std::int64_t i = 0; i < count; ++i) out[i] = words[wanted[i] & 3][block_of[i]];
  }
}

}  // namespace kiln::detail::cpu::simd
