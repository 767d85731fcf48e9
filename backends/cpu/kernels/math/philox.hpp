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

/// `philox` over i64 lanes that take every `step`-th word of one stream. Each block is computed once.
inline void philox_run(std::int64_t lanes, std::uint64_t* out, std::uint64_t key, std::uint64_t counter,
                       std::uint64_t word, std::uint64_t step) {
  PhiloxWords numbers;
  for (int lane = 0; lane < philox_lanes; ++lane) numbers[lane] = lane;
  // These many vectors of blocks are independent, and hide the latency of the rounds.
  constexpr int together = 4;
  constexpr std::uint64_t batch_words = 4 * together * philox_lanes;
  for (std::int64_t done = 0; done < lanes; counter += word / 4, word %= 4) {
    std::uint64_t words[4][together * philox_lanes];
#pragma GCC unroll 4
    for (int first = 0; first < together * philox_lanes; first += philox_lanes) {
      const auto x = philox_blocks(PhiloxWords{} + key, numbers + (counter + first));
      for (std::size_t i = 0; i < x.size(); ++i) store_vector(words[i] + first, x[i] & 0xFFFFFFFFU);
    }
    for (; done < lanes && word < batch_words; word += step) out[done++] = words[word % 4][word / 4];
  }
}

/// `philox` over i64 lanes. Adjacent lanes usually need words of the same block.
inline void philox_loop(std::int64_t lanes, void* result, const void* a, const void* b, const void* c) {
  auto* const out = static_cast<std::uint64_t*>(result);
  const auto* const keys = static_cast<const std::uint64_t*>(a);
  const auto* const counters = static_cast<const std::uint64_t*>(b);
  const auto* const words = static_cast<const std::uint64_t*>(c);
  if (lanes > 4 * philox_lanes) {
    const std::uint64_t first = words[0] & 3;
    const std::uint64_t step = 4 * (counters[1] - counters[0]) + (words[1] & 3) - first;
    std::uint64_t differences = step == 1 || step == 2 ? 0 : 1;
    for (std::int64_t i = 0; i < lanes; ++i) {
      const std::uint64_t word = first + (static_cast<std::uint64_t>(i) << (step / 2 & 1));
      differences |= (keys[i] ^ keys[0]) | (counters[i] ^ (counters[0] + word / 4)) | ((words[i] ^ word) & 3);
    }
    if (differences == 0) return philox_run(lanes, out, keys[0], counters[0], first, step);
  }
  for (std::int64_t i = 0; i < lanes; i += philox_lanes) {
    const std::int64_t count = std::min<std::int64_t>(philox_lanes, lanes - i);
    const auto x = philox_blocks(load_first(keys + i, count), load_first(counters + i, count));
    const PhiloxWords word = load_first(words + i, count);
    const PhiloxWords lower = (word & 1) == 0 ? x[0] : x[1];
    const PhiloxWords upper = (word & 1) == 0 ? x[2] : x[3];
    store_first(out + i, ((word & 2) == 0 ? lower : upper) & 0xFFFFFFFFU, count);
  }
}

}  // namespace kiln::detail::cpu::simd
