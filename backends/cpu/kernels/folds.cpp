#include "cpu/kernels/formulas.hpp"
#include "cpu/kernels/install.hpp"

namespace kiln::detail::cpu::simd {
namespace {

/// The partial results that are kept at once: enough vectors to hide the latency of an addition.
constexpr int fold_width = 32;
/// The same for a long row, in which the latency of a comparison would show too.
constexpr int long_fold_width = 128;

template <ir::Fn Function, class T>
[[gnu::always_inline]] inline void combine(std::int64_t count, Stored<T>* totals, const Stored<T>* values,
                                           std::int64_t stride = 1) {
  KILN_INDEPENDENT_LANES
  for (std::int64_t i = 0; i < count; ++i) totals[i] = evaluate<Function, T>(totals[i], values[i * stride]);
}

/// Combines `count` rows of `Width` values, `stride` apart, into `partial`.
template <ir::Fn Function, class T, int Width>
[[gnu::always_inline]] inline void fold_rows(Stored<T> (&partial)[Width], const Stored<T>* values,
                                             std::int64_t count, std::int64_t stride) {
  for (int i = 0; i < Width; ++i) partial[i] = values[i];
  for (std::int64_t row = 1; row < count; ++row) {
#pragma omp simd
    for (int i = 0; i < Width; ++i) partial[i] = evaluate<Function, T>(partial[i], values[row * stride + i]);
  }
}

/// Combines only the last `count` of `fold_width` values, in whole vectors.
template <ir::Fn Function, class T>
[[gnu::always_inline]] inline void combine_last(int count, Stored<T>* partial, const Stored<T>* values) {
#pragma omp simd
  for (int i = 0; i < fold_width; ++i) {
    const Stored<T> old = partial[i];
    const Stored<T> combined = evaluate<Function, T>(old, values[i]);
    partial[i] = i < fold_width - count ? old : combined;
  }
}

/// Combines the first `Width` values by a tree reduction.
template <ir::Fn Function, class T, int Width>
[[gnu::always_inline]] inline Stored<T> fold_halves(Stored<T>* partial) {
  if constexpr (Width == 1) {
    return partial[0];
  } else {
#pragma omp simd
    for (int i = 0; i < Width / 2; ++i)
      partial[i] = evaluate<Function, T>(partial[i], partial[Width / 2 + i]);
    return fold_halves<Function, T, Width / 2>(partial);
  }
}

template <ir::Fn Function, class T>
void fold_inner(void* totals, const void* tile, std::int64_t outer, std::int64_t inner) {
  auto* const out = static_cast<Stored<T>*>(totals);
  const auto* values = static_cast<const Stored<T>*>(tile);
  if (inner < fold_width) {
    // Short rows are combined side by side.
    for (std::int64_t i = 0; i < inner; ++i) combine<Function, T>(outer, out, values + i, inner);
    return;
  }
  const auto rest = static_cast<int>(inner % fold_width);
  for (std::int64_t row = 0; row < outer; ++row, values += inner) {
    Stored<T> partial[fold_width];
    if (inner % long_fold_width == 0) {
      Stored<T> more[long_fold_width];
      fold_rows<Function, T>(more, values, inner / long_fold_width, long_fold_width);
      out[row] = evaluate<Function, T>(out[row], fold_halves<Function, T, long_fold_width>(more));
      continue;
    }
    fold_rows<Function, T>(partial, values, inner / fold_width, fold_width);
    if (rest > 0) combine_last<Function, T>(rest, partial, values + inner - fold_width);
    out[row] = evaluate<Function, T>(out[row], fold_halves<Function, T, fold_width>(partial));
  }
}

/// Folds the columns from `first` on, `Width` at a time, and returns the first that is left over.
template <ir::Fn Function, class T, int Width>
std::int64_t fold_columns(Stored<T>* totals, const Stored<T>* values, std::int64_t outer, std::int64_t inner,
                          std::int64_t first) {
  for (; first + Width <= inner; first += Width) {
    Stored<T> partial[Width];
    fold_rows<Function, T>(partial, values + first, outer, inner);
#pragma omp simd
    for (int i = 0; i < Width; ++i) totals[first + i] = evaluate<Function, T>(totals[first + i], partial[i]);
  }
  return first;
}

template <ir::Fn Function, class T>
void fold_outer(void* totals, const void* tile, std::int64_t outer, std::int64_t inner) {
  auto* const out = static_cast<Stored<T>*>(totals);
  const auto* const values = static_cast<const Stored<T>*>(tile);
  if (outer == 1) return combine<Function, T>(inner, out, values);
  std::int64_t first = fold_columns<Function, T, fold_width>(out, values, outer, inner, 0);
  first = fold_columns<Function, T, 8>(out, values, outer, inner, first);
  fold_columns<Function, T, 1>(out, values, outer, inner, first);
}

template <ir::Fn Function>
void install_fold(Kernels& kernels) {
  for_compute_types([&]<class T>(std::type_identity<T>) {
    kernels.function(Function).fold_inner[dtype_of<T>] = fold_inner<Function, T>;
    kernels.function(Function).fold_outer[dtype_of<T>] = fold_outer<Function, T>;
  });
}

}  // namespace

void install_folds(Kernels& kernels) {
  install_fold<ir::Fn::add>(kernels);
  install_fold<ir::Fn::mul>(kernels);
  install_fold<ir::Fn::maximum>(kernels);
  install_fold<ir::Fn::minimum>(kernels);
}

}  // namespace kiln::detail::cpu::simd
