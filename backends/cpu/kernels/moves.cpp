#include "cpu/kernels/copy_block.hpp"
#include "cpu/kernels/install.hpp"
#include "cpu/kernels/lanes.hpp"
#include "cpu/kernels/vector.hpp"

#ifdef __F16C__
#include <immintrin.h>
#endif

namespace kiln::detail::cpu::simd {
namespace {

template <class To, class From>
[[gnu::always_inline]] inline void move_row(std::int64_t count, Stored<To>* target,
                                            std::int64_t target_stride, const Stored<From>* source,
                                            std::int64_t source_stride) {
  KILN_INDEPENDENT_LANES
  for (std::int64_t i = 0; i < count; ++i)
    target[i * target_stride] = convert<To, From>(source[i * source_stride]);
}

template <class To, class From>
[[gnu::always_inline]] inline void move_packed(std::int64_t count, Stored<To>* target,
                                               const Stored<From>* source) {
  std::int64_t done = 0;
#ifdef __AVX512F__
  // g++ 12 warns about the forms without a mask.
  constexpr __mmask16 all = 0xFFFF;
  if constexpr (std::is_same_v<From, Half>) {
    for (; done + 16 <= count; done += 16)
      store_vector(
          target + done,
          _mm512_maskz_cvtph_ps(all, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source + done))));
  } else if constexpr (std::is_same_v<To, Half>) {
    for (; done + 16 <= count; done += 16)
      store_vector(target + done,
                   _mm512_maskz_cvtps_ph(all, _mm512_loadu_ps(source + done), _MM_FROUND_TO_NEAREST_INT));
  }
#endif
#ifdef __F16C__
  if constexpr (std::is_same_v<From, Half>) {
    for (; done + 8 <= count; done += 8) {
      _mm256_storeu_ps(target + done,
                       _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source + done))));
    }
  } else if constexpr (std::is_same_v<To, Half>) {
    for (; done + 8 <= count; done += 8) {
      store_vector(target + done, _mm256_cvtps_ph(_mm256_loadu_ps(source + done), _MM_FROUND_TO_NEAREST_INT));
    }
  }
#endif
  move_row<To, From>(count - done, target + done, 1, source + done, 1);
}

/// The same elements as one row, if they are evenly spaced.
Block merged(const Block& block) {
  if (block.inner == 1) return {1, block.outer, 0, block.outer_stride};
  if (block.outer_stride == block.inner * block.inner_stride)
    return {1, block.lanes(), 0, block.inner_stride};
  return block;
}

/// Room for a block as it is stored. A transposed block is turned there, so that it converts in whole
/// vectors.
template <class T>
struct Staging {
  static constexpr std::int64_t most_lanes = 2048;

  static bool suits(const Block& block) {
    return block.outer >= 4 && block.outer_stride == 1 && block.inner_stride > 1 &&
           block.lanes() <= most_lanes;
  }

  Stored<T> elements[most_lanes];
};

template <class T>
void load(void* tile, const void* memory, const Block& block) {
  using Wide = Widened<T>;
  auto* const target = static_cast<Stored<Wide>*>(tile);
  const auto* const source = static_cast<const Stored<T>*>(memory);
  const auto [outer, inner, outer_stride, inner_stride] = merged(block);
  if constexpr (std::is_same_v<T, Wide>)
    return copy_block<BitsOf<T>>(tile, {outer, inner, inner, 1}, memory,
                                 {outer, inner, outer_stride, inner_stride});
  if (Staging<T>::suits(block)) {
    Staging<T> staging;
    copy_block<BitsOf<T>>(staging.elements, {block.outer, block.inner, block.inner, 1}, memory, block);
    return move_packed<Wide, T>(block.lanes(), target, staging.elements);
  }
  for (std::int64_t o = 0; o < outer; ++o) {
    Stored<Wide>* const to = target + o * inner;
    const Stored<T>* const from = source + o * outer_stride;
    if (inner_stride == 1) {
      move_packed<Wide, T>(inner, to, from);
    } else if (inner_stride == 0) {
      const Stored<T> value = *from;
      move_row<Wide, T>(inner, to, 1, &value, 0);
    } else {
      move_row<Wide, T>(inner, to, 1, from, inner_stride);
    }
  }
}

template <class T>
void store_as_is(void* memory, const void* tile, const Block& block) {
  const Block to = merged(block);
  copy_block<BitsOf<T>>(memory, to, tile, {to.outer, to.inner, to.inner, 1});
}

template <class T>
void store(void* memory, const void* tile, const Block& block) {
  using Wide = Widened<T>;
  auto* const target = static_cast<Stored<T>*>(memory);
  const auto* const source = static_cast<const Stored<Wide>*>(tile);
  const auto [outer, inner, outer_stride, inner_stride] = merged(block);
  if constexpr (std::is_same_v<T, Wide>) return store_as_is<T>(memory, tile, block);
  if (Staging<T>::suits(block)) {
    Staging<T> staging;
    move_packed<T, Wide>(block.lanes(), staging.elements, source);
    return store_as_is<T>(memory, staging.elements, block);
  }
  for (std::int64_t o = 0; o < outer; ++o) {
    if (inner_stride == 1) {
      move_packed<T, Wide>(inner, target + o * outer_stride, source + o * inner);
    } else {
      move_row<T, Wide>(inner, target + o * outer_stride, inner_stride, source + o * inner, 1);
    }
  }
}

void store_upper_halves(void* memory, const void* tile, const Block& block) {
  const auto [outer, inner, outer_stride, inner_stride] = merged(block);
  if (inner_stride != 1) return store<BFloat16>(memory, tile, block);
  for (std::int64_t o = 0; o < outer; ++o) {
    std::uint16_t* const target = static_cast<std::uint16_t*>(memory) + o * outer_stride;
    const float* const source = static_cast<const float*>(tile) + o * inner;
    KILN_INDEPENDENT_LANES
    for (std::int64_t i = 0; i < inner; ++i)
      target[i] = static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(source[i]) >> 16);
  }
}

template <class T, class Position>
void gather(std::int64_t lanes, void* tile, const void* memory, const void* positions,
            const std::uint8_t* mask) {
  auto* const target = static_cast<Stored<Widened<T>>*>(tile);
  const auto* const source = static_cast<const Stored<T>*>(memory);
  const auto* const at = static_cast<const Position*>(positions);
  for (std::int64_t i = 0; i < lanes; ++i) {
    if (mask[i] != 0) target[i] = convert<Widened<T>, T>(source[at[i]]);
  }
}

template <class T, class Position>
void scatter(std::int64_t lanes, void* memory, const void* tile, const void* positions,
             const std::uint8_t* mask) {
  auto* const target = static_cast<Stored<T>*>(memory);
  const auto* const source = static_cast<const Stored<Widened<T>>*>(tile);
  const auto* const at = static_cast<const Position*>(positions);
  for (std::int64_t i = 0; i < lanes; ++i) {
    if (mask[i] != 0) target[at[i]] = convert<T, Widened<T>>(source[i]);
  }
}

template <class To, class From>
void convert_loop(std::int64_t lanes, void* result, const void* a, const void* /*b*/, const void* /*c*/) {
  auto* const target = static_cast<Stored<Widened<To>>*>(result);
  const auto* const source = static_cast<const Stored<From>*>(a);
  std::int64_t done = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<To, Half> && std::is_same_v<From, float>) {
    for (; done + 8 <= lanes; done += 8) {
      const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(source + done), _MM_FROUND_TO_NEAREST_INT);
      _mm256_storeu_ps(target + done, _mm256_cvtph_ps(halves));
    }
  }
#endif
  KILN_INDEPENDENT_LANES
  for (std::int64_t i = done; i < lanes; ++i)
    target[i] = convert<Widened<To>, To>(convert<To, From>(source[i]));
}

void positions(void* tile, std::int64_t start, const Block& block) {
  const auto [outer, inner, outer_stride, inner_stride] = merged(block);
  for (std::int64_t o = 0; o < outer; ++o) {
    std::int64_t* const row = static_cast<std::int64_t*>(tile) + o * inner;
    std::int64_t position = start + o * outer_stride;
    for (std::int64_t i = 0; i < inner; ++i, position += inner_stride) row[i] = position;
  }
}

template <class T>
ElementLoops element_loops(std::type_identity<T> /*type*/) {
  ElementLoops loops;
  loops.load = load<T>;
  loops.store = store<T>;
  loops.store_exact = std::is_same_v<T, BFloat16> ? store_upper_halves : loops.store;
  loops.store_as_is = store_as_is<T>;
  loops.copy = copy_block<BitsOf<T>>;
  loops.gather[DType::i32] = gather<T, std::int32_t>;
  loops.gather[DType::i64] = gather<T, std::int64_t>;
  loops.scatter[DType::i32] = scatter<T, std::int32_t>;
  loops.scatter[DType::i64] = scatter<T, std::int64_t>;
  for_compute_types([&]<class From>(std::type_identity<From>) {
    loops.convert_from[dtype_of<From>] = convert_loop<T, From>;
  });
  return loops;
}

}  // namespace

void install_moves(Kernels& kernels) {
  for (int number = 0; number < dtype_count; ++number) {
    const auto dtype = static_cast<DType>(number);
    kernels.elements[dtype] = visit_dtype(dtype, [](auto type) { return element_loops(type); });
  }
  kernels.positions = positions;
}

}  // namespace kiln::detail::cpu::simd
