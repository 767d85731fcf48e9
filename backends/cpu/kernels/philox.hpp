#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/kernels/vector.hpp"

#ifdef __SSE2__
#include <immintrin.h>
#endif

// Philox4x32-10 (Salmon et al., 2011), with zeros in the upper half of the counter.
namespace kiln::detail::cpu::simd {

/// A 32-bit word in the low half of each lane. The high halves hold anything.
using PhiloxWords = Vector<std::uint64_t>;
inline constexpr int philox_lanes = vector_lanes<std::uint64_t>;

/// The 64-bit products of the 32-bit words. g++ does not find the instruction by itself.
[[gnu::always_inline]] inline PhiloxWords multiply_words(PhiloxWords words, std::uint32_t factor) {
  const PhiloxWords factors = PhiloxWords{} + factor;
#if defined(__AVX512F__)
  return PhiloxWords(_mm512_maskz_mul_epu32(0xFF, __m512i(words), __m512i(factors)));
#elif defined(__AVX2__)
  return PhiloxWords(_mm256_mul_epu32(__m256i(words), __m256i(factors)));
#elif defined(__SSE2__)
  return PhiloxWords(_mm_mul_epu32(__m128i(words), __m128i(factors)));
#else
  return (words & 0xFFFFFFFFU) * factors;
#endif
}

/// Computes one Philox block in each lane.
[[gnu::always_inline]] inline std::array<PhiloxWords, 4> philox_blocks(PhiloxWords key, PhiloxWords counter) {
  std::array<PhiloxWords, 4> x = {counter, counter >> 32, PhiloxWords{}, PhiloxWords{}};
  PhiloxWords high_key = key >> 32;
  for (int round = 0; round < 10; ++round, key += 0x9E3779B9U, high_key += 0xBB67AE85U) {
    const PhiloxWords first = multiply_words(x[0], 0xD2511F53U);
    const PhiloxWords second = multiply_words(x[2], 0xCD9E8D57U);
    x = {(second >> 32) ^ (x[1] ^ key), second, (first >> 32) ^ (x[3] ^ high_key), first};
  }
  return x;
}

template <class T>
std::uint32_t philox(T key, T counter, T word) {
  const auto lanes = [](T value) { return PhiloxWords{} + static_cast<std::uint64_t>(value); };
  return static_cast<std::uint32_t>(philox_blocks(lanes(key), lanes(counter))[word & 3][0]);
}

/// `philox` over i64 lanes. Adjacent lanes usually need words of the same block, which is computed once.
inline void philox_loop(std::int64_t lanes, void* result, const void* a, const void* b, const void* c) {
  constexpr std::int64_t batch = 256;
  for (std::int64_t first = 0; first < lanes; first += batch) {
    const std::int64_t count = std::min(batch, lanes - first);
    const std::uint64_t* const keys = static_cast<const std::uint64_t*>(a) + first;
    const std::uint64_t* const counters = static_cast<const std::uint64_t*>(b) + first;
    const std::uint64_t* const wanted = static_cast<const std::uint64_t*>(c) + first;

    std::uint8_t block_of[batch];
    std::uint64_t block_keys[batch + philox_lanes];
    std::uint64_t block_counters[batch + philox_lanes];
    std::int64_t blocks = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      if (i == 0 || keys[i] != keys[i - 1] || counters[i] != counters[i - 1]) {
        block_keys[blocks] = keys[i];
        block_counters[blocks++] = counters[i];
      }
      block_of[i] = static_cast<std::uint8_t>(blocks - 1);
    }
    store_vector(block_keys + blocks, PhiloxWords{});
    store_vector(block_counters + blocks, PhiloxWords{});

    std::uint64_t words[4][batch];
    for (std::int64_t block = 0; block < blocks; block += philox_lanes) {
      const auto x = philox_blocks(load_vector<philox_lanes>(block_keys + block),
                                   load_vector<philox_lanes>(block_counters + block));
      for (std::size_t word = 0; word < x.size(); ++word) store_vector(words[word] + block, x[word]);
    }
    std::uint64_t* const out = static_cast<std::uint64_t*>(result) + first;
    for (std::int64_t i = 0; i < count; ++i)
      out[i] = static_cast<std::uint32_t>(words[wanted[i] & 3][block_of[i]]);
  }
}

}  // namespace kiln::detail::cpu::simd
