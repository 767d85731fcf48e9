// Products of bf16 through AVX-512's BF16 extension and through AMX. Only the functions here are compiled for
// those, and isa.cpp chooses between them.
#include <algorithm>

#include "cpu/kernels/install.hpp"
#include "cpu/kernels/transpose.hpp"

namespace kiln::detail::cpu::simd {

#ifdef __AVX512F__
namespace {

constexpr std::int64_t block = PairedProduct::block;

__mmask32 first_lanes(std::int64_t count) { return count >= 32 ? ~0U : (1U << count) - 1; }

void interleave_rows(void* panel, const void* source, const Block& rows) {
  using Halves = Vector<std::uint16_t>;
  const auto load = [&](std::int64_t row) {
    return Halves(
        _mm512_maskz_loadu_epi16(row < rows.outer ? first_lanes(rows.inner) : 0,
                                 static_cast<const std::uint16_t*>(source) + row * rows.outer_stride));
  };
  constexpr auto lanes = std::make_integer_sequence<int, 32>();
  for (std::int64_t row = 0; row < rows.outer; row += 2) {
    std::uint16_t* const target = static_cast<std::uint16_t*>(panel) + row * block;
    const Halves even = load(row);
    const Halves odd = load(row + 1);
    store_vector(target, interleave<false>(even, odd, lanes));
    store_vector(target + block, interleave<true>(even, odd, lanes));
  }
}

bool are_finite(const void* elements, std::int64_t count) {
  std::uint16_t largest = 0;
  for (const std::uint16_t bits : std::span(static_cast<const std::uint16_t*>(elements), count))
    largest = std::max<std::uint16_t>(largest, bits & 0x7FFF);
  return largest < 0x7F80;
}

[[gnu::target("avx512bf16")]] void finish(const PairedSums& shared) {
  const PairedSums sums = shared;
  for (std::int64_t column = 0; column < sums.columns; column += block) {
    const __mmask32 mask = first_lanes(sums.columns - column);
    Vector<float> bias[2] = {-Vector<float>{}, -Vector<float>{}};
    if (sums.bias != nullptr) {
      bias[0] = _mm512_maskz_loadu_ps(static_cast<__mmask16>(mask), sums.bias + column);
      bias[1] = _mm512_maskz_loadu_ps(static_cast<__mmask16>(mask >> 16), sums.bias + column + 16);
    }
    for (std::int64_t row = 0; row < sums.rows; ++row) {
      Vector<float> halves[2];
      for (int i = 0; i < 2; ++i) {
        halves[i] = load_vector<16>(sums.sums + row * sums.pitch + column + 16 * i) + bias[i];
        if (sums.has_relu) halves[i] = halves[i] < 0 ? 0 : halves[i];
      }
      _mm512_mask_storeu_epi16(static_cast<std::uint16_t*>(sums.target) + row * sums.target_pitch + column,
                               mask, __m512i(_mm512_cvtne2ps_pbh(halves[1], halves[0])));
    }
  }
}

[[gnu::target("avx512bf16"), gnu::always_inline]] inline void store_block(std::uint16_t* target,
                                                                          __m256i bytes, float scale,
                                                                          float offset) {
  constexpr __mmask16 all = 0xFFFF;
  __m128i halves[2];
  std::memcpy(halves, &bytes, sizeof(bytes));
  __m512 reals[2];
  for (int i = 0; i < 2; ++i) {
    reals[i] = _mm512_fmsub_ps(_mm512_maskz_cvtepi32_ps(all, _mm512_maskz_cvtepu8_epi32(all, halves[i])),
                               _mm512_set1_ps(scale), _mm512_set1_ps(offset));
  }
  store_vector(target, _mm512_cvtne2ps_pbh(reals[1], reals[0]));
}

[[gnu::target("avx512bf16")]] void widen_bytes(void* rows, std::int64_t pitch, const void* source,
                                               const Block& shared) {
  const Block runs = shared;
  for (std::int64_t line = 0; line < runs.outer; ++line) {
    const auto* const bytes = static_cast<const std::int8_t*>(source) + line * runs.outer_stride;
    for (std::int64_t k = 0; k < runs.inner; k += block) {
      const __m256i loaded = _mm256_maskz_loadu_epi8(first_lanes(runs.inner - k), bytes + k);
      store_block(static_cast<std::uint16_t*>(rows) + line * pitch + k,
                  _mm256_xor_si256(loaded, _mm256_set1_epi8(-128)), 1, 128);
    }
  }
}

[[gnu::target("avx512bf16")]] void dequantize(void* rows, std::int64_t pitch, const GroupedBlock& shared,
                                              int bits, std::int64_t lines, std::int64_t first,
                                              std::int64_t terms) {
  const GroupedBlock w = shared;
  const std::int64_t first_group = first / w.group_size;
  for (std::int64_t line = 0; line < lines; ++line) {
    const std::uint8_t* const bytes = w.bytes + line * w.stride;
    for (std::int64_t k = first, group = first_group; k < first + terms; k += block) {
      if (k == (group + 1) * w.group_size) ++group;
      __m256i integers;
      if (bits == 4) {
        const __m256i pairs =
            _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + k / 2)));
        integers = (pairs | _mm256_slli_epi16(pairs, 4)) & _mm256_set1_epi8(15);
      } else {
        integers = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes + k));
      }
      store_block(static_cast<std::uint16_t*>(rows) + line * pitch + k - first, integers,
                  w.scales[line * w.groups + group], w.offset(line * w.groups + group));
    }
  }
}

[[gnu::target("avx512bf16")]] void multiply_in_vectors(const PairedProduct& shared) {
  constexpr int rows = 8;
  const PairedProduct p = shared;
  for (std::int64_t column = 0; column < p.columns; column += block) {
    const auto* const b = static_cast<const std::uint16_t*>(p.b) + column / block * p.panel_stride;
    for (std::int64_t first = 0; first < p.rows; first += rows) {
      const auto* const a = static_cast<const std::uint16_t*>(p.a) + first * p.a_pitch;
      float* const c = p.c + first * p.c_pitch + column;
      __m512 sums[rows][2];
#pragma GCC unroll 16
      for (int i = 0; i < 2 * rows; ++i)
        sums[i / 2][i % 2] = p.accumulate ? _mm512_loadu_ps(c + i / 2 * p.c_pitch + i % 2 * 16) : __m512{};
      for (std::int64_t k = 0; k < p.depth; k += 2) {
        const __m512i factors[] = {_mm512_loadu_si512(b + k * block),
                                   _mm512_loadu_si512(b + (k + 1) * block)};
#pragma GCC unroll 8
        for (int r = 0; r < rows; ++r) {
          const __m512i pair =
              _mm512_set1_epi32(*reinterpret_cast<const std::int32_t*>(a + r * p.a_pitch + k));
          sums[r][0] = _mm512_dpbf16_ps(sums[r][0], __m512bh(factors[0]), __m512bh(pair));
          sums[r][1] = _mm512_dpbf16_ps(sums[r][1], __m512bh(factors[1]), __m512bh(pair));
        }
      }
#pragma GCC unroll 16
      for (int i = 0; i < 2 * rows; ++i)
        _mm512_storeu_ps(c + i / 2 * p.c_pitch + i % 2 * 16, sums[i / 2][i % 2]);
    }
  }
}

/// The operand of `ldtilecfg`, for eight tiles of 16 rows of 64 bytes.
struct alignas(64) TileShapes {
  std::uint8_t palette = 1;
  std::uint8_t reserved[15] = {};
  std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
constexpr TileShapes tile_shapes;

/// Tiles 0 to 3 hold a block of sums, 4 and 5 its rows of `a`, and 6 and 7 its columns of `b`.
[[gnu::target("amx-tile,amx-bf16")]] void multiply_in_tiles(const PairedProduct& shared) {
  const PairedProduct p = shared;
  const std::int64_t a_bytes = 2 * p.a_pitch;
  const std::int64_t c_bytes = 4 * p.c_pitch;
  constexpr std::int64_t b_bytes = 4 * block;
  // The application may use the tiles in other shapes between two calls.
  _tile_loadconfig(&tile_shapes);
  for (std::int64_t first = 0; first < p.rows; first += block) {
    const auto* const a = static_cast<const std::uint16_t*>(p.a) + first * p.a_pitch;
    for (std::int64_t column = 0; column < p.columns; column += block) {
      const auto* const b = static_cast<const std::uint16_t*>(p.b) + column / block * p.panel_stride;
      float* const upper = p.c + first * p.c_pitch + column;
      float* const lower = upper + 16 * p.c_pitch;
      if (p.accumulate) {
        _tile_loadd(0, upper, c_bytes);
        _tile_loadd(1, upper + 16, c_bytes);
        _tile_loadd(2, lower, c_bytes);
        _tile_loadd(3, lower + 16, c_bytes);
      } else {
        _tile_zero(0);
        _tile_zero(1);
        _tile_zero(2);
        _tile_zero(3);
      }
      for (std::int64_t k = 0; k < p.depth; k += block) {
        // The hint keeps `b`, which streams past, from evicting `a` from the first-level cache.
        _tile_loadd(4, a + k, a_bytes);
        _tile_stream_loadd(6, b + k * block, b_bytes);
        _tile_dpbf16ps(0, 4, 6);
        _tile_stream_loadd(7, b + (k + 1) * block, b_bytes);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, a + 16 * p.a_pitch + k, a_bytes);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
      }
      _tile_stored(0, upper, c_bytes);
      _tile_stored(1, upper + 16, c_bytes);
      _tile_stored(2, lower, c_bytes);
      _tile_stored(3, lower + 16, c_bytes);
    }
  }
  _tile_release();
}

}  // namespace

void install_pairs(Kernels& kernels) {
  kernels.pairs = {.interleave = interleave_rows,
                   .are_finite = are_finite,
                   .finish = finish,
                   .widen_bytes = widen_bytes,
                   .dequantize = dequantize,
                   .in_vectors = multiply_in_vectors,
                   .in_tiles = multiply_in_tiles};
}
#else
void install_pairs(Kernels& /*kernels*/) {}
#endif

}  // namespace kiln::detail::cpu::simd
