#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/vector.hpp"

// With AVX2, turning 4-bit integers into reals takes longer than reading them. So a row becomes 23-bit
// fixed-point numbers instead, and each of their three bytes meets the weights in a product of packed bytes.
namespace kiln::detail::cpu::simd {

/// Takes the place of the reals of two runs. Each run has one half of every vector.
struct FixedPointRuns {
  static constexpr int digit_count = 3;

  /// Signed digits to the base 256, lowest first, of the even and of the odd elements.
  __m256i digits[digit_count][2];
  /// A power of two, so that an element of a half type stays exact unless it is far below its run's largest.
  __m256 unit;
  std::int64_t groups[2];
};
static_assert(sizeof(FixedPointRuns) == GroupLoops::row_multiple * sizeof(float));

inline FixedPointRuns to_fixed_point(const float* reals) {
  constexpr int quarters = GroupLoops::run_length / 4;
  __m256 given[quarters];
  __m256 power = {};
  for (int i = 0; i < quarters; ++i) {
    given[i] = _mm256_loadu2_m128(reals + GroupLoops::run_length + 4 * i, reals + 4 * i);
    // The bits of infinity are those of the exponent.
    power =
        _mm256_max_ps(power, _mm256_and_ps(given[i], _mm256_set1_ps(std::numeric_limits<float>::infinity())));
  }
  power = _mm256_max_ps(power, _mm256_permute_ps(power, _MM_SHUFFLE(1, 0, 3, 2)));
  power = _mm256_max_ps(power, _mm256_permute_ps(power, _MM_SHUFFLE(2, 3, 0, 1)));
  FixedPointRuns runs = {};
  runs.unit = _mm256_max_ps(power * 0x1p-21F, _mm256_set1_ps(std::numeric_limits<float>::min()));
  const __m256 inverse = 1 / runs.unit;
  for (int parity = 0; parity < 2; ++parity) {
    // With 128 added to each digit, the digits are the number's bytes.
    __m256i biased[quarters / 2];
    for (int i = 0; i < quarters; i += 2) {
      const __m256 own = parity == 0 ? _mm256_shuffle_ps(given[i], given[i + 1], _MM_SHUFFLE(2, 0, 2, 0))
                                     : _mm256_shuffle_ps(given[i], given[i + 1], _MM_SHUFFLE(3, 1, 3, 1));
      biased[i / 2] = _mm256_add_epi32(_mm256_cvtps_epi32(own * inverse), _mm256_set1_epi32(0x808080));
    }
    for (int digit = 0; digit < FixedPointRuns::digit_count; ++digit) {
      const auto bytes = [&](int i) {
        return _mm256_srli_epi32(biased[i], 8 * digit) & _mm256_set1_epi32(255);
      };
      runs.digits[digit][parity] = _mm256_packus_epi16(_mm256_packus_epi32(bytes(0), bytes(1)),
                                                       _mm256_packus_epi32(bytes(2), bytes(3))) ^
                                   _mm256_set1_epi8(-128);
    }
  }
  return runs;
}

inline void prepare_fixed_point(float* row, std::int64_t groups, std::int64_t group_size) {
  std::int64_t group = 0;
  for (std::int64_t k = 0; k < groups * group_size; k += GroupLoops::row_multiple) {
    FixedPointRuns runs = to_fixed_point(row + k);
    for (int i = 0; i < 2; ++i) {
      if (k + i * GroupLoops::run_length == (group + 1) * group_size) ++group;
      runs.groups[i] = std::min(group, groups - 1);
    }
    std::memcpy(row + k, &runs, sizeof(runs));
  }
}

/// The lanes of each half add up to a run's product with 32 integers.
[[gnu::always_inline]] inline __m256 multiply(const FixedPointRuns& runs, __m256i integers) {
  const __m256i even = integers & _mm256_set1_epi8(15);
  const __m256i odd = _mm256_srli_epi16(integers, 4) & _mm256_set1_epi8(15);
  const auto product = [&](int digit, std::int16_t factor) __attribute__((always_inline)) {
    const __m256i pairs = _mm256_add_epi16(_mm256_maddubs_epi16(even, runs.digits[digit][0]),
                                           _mm256_maddubs_epi16(odd, runs.digits[digit][1]));
    return _mm256_madd_epi16(pairs, _mm256_set1_epi16(factor));
  };
  const __m256i lower = _mm256_add_epi32(product(0, 1), product(1, 256));
  return _mm256_cvtepi32_ps(_mm256_add_epi32(lower, _mm256_slli_epi32(product(2, 1), 16))) * runs.unit;
}

/// Adds the products of a prepared row with the scaled integers of the `Columns` from `column` on.
template <int Columns>
[[gnu::always_inline]] inline void add_fixed_point(Vector<float> (&sums)[Columns], const float* row,
                                                   const GroupedBlock& w, std::int64_t column) {
  const auto* runs = reinterpret_cast<const FixedPointRuns*>(row);
  const std::uint8_t* bytes = w.bytes + column * w.stride;
  const std::uint8_t* const end = bytes + w.groups * w.group_size / 2;
  const std::uint8_t* ahead = bytes + 2 * Columns * w.stride;
  const auto add = [&](const auto& load) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int j = 0; j < Columns; ++j) {
      const float* const scales = w.scales + (column + j) * w.groups;
      const __m256 scale = _mm256_blend_ps(_mm256_set1_ps(scales[runs->groups[0]]),
                                           _mm256_set1_ps(scales[runs->groups[1]]), 0xF0);
      sums[j] += multiply(*runs, load(bytes + j * w.stride)) * scale;
    }
  };
  for (; end - bytes >= 32; bytes += 32, ++runs) {
    for (int line = 0; line < Columns / 2; ++line, ahead += 64) __builtin_prefetch(ahead);
    add([](const std::uint8_t* both) { return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(both)); });
  }
  if (bytes < end) {
    add([](const std::uint8_t* last) {
      return _mm256_zextsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(last)));
    });
  }
}

}  // namespace kiln::detail::cpu::simd
