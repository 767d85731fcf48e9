#include <algorithm>
#include <cstdint>
#include <utility>

#include "cpu/kernels/install.hpp"
#include "cpu/kernels/transpose.hpp"

#if defined(__AVX2__) && !defined(__AVX512F__)
#include "cpu/kernels/fixed_point.hpp"
#define KILN_FIXED_POINT_ROWS
#endif

// The loops that read a weight of 8- or 4-bit integers in groups.
namespace kiln::detail::cpu::simd {
namespace {

constexpr int lanes = vector_lanes<float>;
using Reals = Vector<float>;
using Integers = Vector<std::int32_t>;

[[gnu::always_inline]] inline Integers load_bytes(const std::uint8_t* source) {
  // g++ 12 widens a generic vector one half at a time, so the instructions are named.
#if defined(__AVX512F__)
  return reinterpret_cast<Integers>(
      _mm512_maskz_cvtepu8_epi32(0xFFFF, _mm_loadu_si128(reinterpret_cast<const __m128i*>(source))));
#elif defined(__AVX2__)
  return reinterpret_cast<Integers>(
      _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(source))));
#else
  return __builtin_convertvector(load_vector<lanes>(source), Integers);
#endif
}

[[gnu::always_inline]] inline Reals as_reals(Integers integers) {
  return __builtin_convertvector(integers, Reals);
}

template <int... Lanes>
[[gnu::always_inline]] inline std::pair<Reals, Reals> deinterleave(
    Reals a, Reals b, std::integer_sequence<int, Lanes...> /*lanes*/) {
  return {__builtin_shufflevector(a, b, 2 * Lanes...), __builtin_shufflevector(a, b, (2 * Lanes + 1)...)};
}

// A byte is `low + 16 * high`, so `a * low + b * high` is `(a - b / 16) * low + b / 16 * byte`, which needs
// no shift.
template <int Bits>
void prepare_row(float* row, std::int64_t groups, std::int64_t group_size) {
  float* const sums = row + GroupLoops::padded_length(groups, group_size);
  for (std::int64_t group = 0; group < groups; ++group) {
    Reals sum = {};
    for (std::int64_t k = 0; k < group_size; k += lanes)
      sum += load_vector<lanes>(row + group * group_size + k);
    sums[group] = sum_lanes<float, lanes>(sum);
  }
#ifdef KILN_FIXED_POINT_ROWS
  if constexpr (Bits == 4) return prepare_fixed_point(row, groups, group_size);
#endif
  for (float* run = row; Bits == 4 && run < sums; run += 2 * lanes) {
    const auto [low, high] = deinterleave(load_vector<lanes>(run), load_vector<lanes>(run + lanes),
                                          std::make_integer_sequence<int, lanes>());
    store_vector(run, low - high / 16);
    store_vector(run + lanes, high / 16);
  }
}

constexpr int dot_columns = 4;
constexpr int dot_rows = vector_bytes == 64 ? 2 : 1;
constexpr int run_length = GroupLoops::run_length;

/// Adds the products of prepared rows, `pitch` apart, with the scaled integers of the `Columns` from `column`
/// on.
template <int Bits, int Rows, int Columns>
[[gnu::always_inline]] inline void add_runs(Reals (&sums)[Rows][Columns], const float* a, std::int64_t pitch,
                                            const GroupedBlock& w, std::int64_t column) {
#ifdef KILN_FIXED_POINT_ROWS
  static_assert(Rows == 1);
  if constexpr (Bits == 4) return add_fixed_point(sums[0], a, w, column);
#endif
  constexpr int run_bytes = run_length * Bits / 8;
  const std::uint8_t* bytes = w.bytes + column * w.stride;
  // Columns are too short for the hardware to find the next ones in time.
  const std::uint8_t* ahead = bytes + 2 * dot_columns * w.stride;
  const float* scales = w.scales + column * w.groups;
  const float* const last_scales = scales + w.groups;
  // Most groups are a single run, so a loop over a group's runs would be mostly overhead.
  for (std::int64_t left = w.group_size; scales < last_scales; a += run_length, bytes += run_bytes) {
    for (int line = 0; line < Bits / 4; ++line, ahead += 64) __builtin_prefetch(ahead);
#pragma GCC unroll 4
    for (int j = 0; j < Columns; ++j) {
      Reals parts[Rows] = {};
      const auto add = [&](int i, Integers integers) __attribute__((always_inline)) {
        for (int r = 0; r < Rows; ++r) {
          const Reals term = load_vector<lanes>(a + r * pitch + i) * as_reals(integers);
          parts[r] = i == 0 ? term : parts[r] + term;
        }
      };
#pragma GCC unroll 8
      for (int i = 0; i < run_length; i += lanes * 8 / Bits) {
        const Integers loaded = load_bytes(bytes + j * w.stride + i * Bits / 8);
        add(i, Bits == 4 ? loaded & 15 : loaded);
        if (Bits == 4) add(i + lanes, loaded);
      }
      for (int r = 0; r < Rows; ++r) sums[r][j] += parts[r] * scales[j * w.groups];
    }
    left -= run_length;
    if (left == 0) {
      left = w.group_size;
      ++scales;
    }
  }
}

/// Sets `Rows` rows of the result from `row` on, in the `Columns` from `column` on.
template <int Bits, int Rows, int Columns>
[[gnu::always_inline]] inline void set_dots(const GroupedBlock& w, const MatrixProduct& product,
                                            std::int64_t row, std::int64_t column) {
  const float* const a = static_cast<const float*>(product.a.data) + row * product.a.stride;
  Reals sums[Rows][Columns] = {};
  add_runs<Bits>(sums, a, product.a.stride, w, column);
  const float* const row_ends = a + GroupLoops::padded_length(w.groups, w.group_size);
#pragma GCC unroll 2
  for (int r = 0; r < Rows; ++r) {
    for (std::int64_t group = 0; group < w.groups; group += lanes) {
      const std::int64_t count = std::min<std::int64_t>(w.groups - group, lanes);
      const Reals group_sums = load_first(row_ends + r * product.a.stride + group, count) * w.offset_unit;
#pragma GCC unroll 4
      for (int j = 0; j < Columns; ++j)
        sums[r][j] -= group_sums * load_first(w.offsets + (column + j) * w.groups + group, count);
    }
    float* const c = static_cast<float*>(product.c) + (row + r) * product.c_stride + column;
#pragma GCC unroll 4
    for (int j = 0; j < Columns; ++j) c[j] = sum_lanes<float, lanes>(sums[r][j]);
  }
}

template <int Bits>
void dot_products(const GroupedBlock& shared_weight, const MatrixProduct& shared_product) {
  const GroupedBlock w = shared_weight;
  const MatrixProduct product = shared_product;
  std::int64_t column = 0;
  for (; column + dot_columns <= product.columns; column += dot_columns) {
    for (std::int64_t byte = 0; byte < dot_columns * w.next_stride; byte += 64)
      __builtin_prefetch(w.next_scales + column * w.next_stride + byte);
    std::int64_t row = 0;
    for (; row + dot_rows <= product.rows; row += dot_rows)
      set_dots<Bits, dot_rows, dot_columns>(w, product, row, column);
    if (dot_rows > 1 && row < product.rows) set_dots<Bits, 1, dot_columns>(w, product, row, column);
  }
  for (; column < product.columns; ++column) {
    for (std::int64_t row = 0; row < product.rows; ++row) set_dots<Bits, 1, 1>(w, product, row, column);
  }
}

// Transposing the words takes one pass for all the integers in them.
template <int Bits>
void pack_panel(float* panel, const GroupedBlock& shared, std::int64_t columns, std::int64_t first,
                std::int64_t count) {
  constexpr int per_word = 32 / Bits;
  const GroupedBlock w = shared;
  for (std::int64_t column = 0; column < columns; column += lanes) {
    const auto own = [&](int j) { return std::min(column + j, columns - 1); };
    Reals scales = {};
    Reals offsets = {};
    for (std::int64_t k = 0; k < count; k += std::int64_t{lanes} * per_word) {
      const std::int64_t words = std::min<std::int64_t>((count - k + per_word - 1) / per_word, lanes);
      Reals square[lanes];
#pragma GCC unroll 16
      for (int j = 0; j < lanes; ++j)
        square[j] = load_first(
            reinterpret_cast<const float*>(w.bytes + own(j) * w.stride) + (first + k) / per_word, words);
      transpose_vectors<float>(square);
      for (std::int64_t i = 0; i < words; ++i) {
        const std::int64_t term = k + i * per_word;
        if (term % run_length == 0) {
          const std::int64_t group = (first + term) / w.group_size;
          for (int j = 0; j < lanes; ++j) {
            scales[j] = w.scales[own(j) * w.groups + group];
            offsets[j] = w.offset(own(j) * w.groups + group);
          }
        }
#pragma GCC unroll 8
        for (int field = 0; field < per_word; ++field) {
          const Integers integers =
              reinterpret_cast<Integers>(square[i]) >> (field * Bits) & ((1 << Bits) - 1);
          store_vector(panel + (term + field) * panel_width<float> + column,
                       as_reals(integers) * scales - offsets);
        }
      }
    }
  }
}

template <int Bits>
constexpr GroupLoops loops_of{prepare_row<Bits>, dot_products<Bits>, pack_panel<Bits>};

}  // namespace

void install_groups(Kernels& kernels) {
  kernels.four_bits = loops_of<4>;
  kernels.eight_bits = loops_of<8>;
}

}  // namespace kiln::detail::cpu::simd
