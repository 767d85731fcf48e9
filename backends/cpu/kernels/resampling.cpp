#include <algorithm>

#include "cpu/kernels/install.hpp"
#include "cpu/kernels/vector.hpp"

namespace kiln::detail::cpu::simd {
namespace {

/// Calls `body(column, count)` for each vector of a row.
template <class T>
[[gnu::always_inline]] inline void for_vectors(std::int64_t columns, const auto& body) {
  std::int64_t column = 0;
  for (; column + vector_lanes<T> <= columns; column += vector_lanes<T>) body(column, vector_lanes<T>);
  if (column < columns) body(column, columns - column);
}

template <class T>
[[gnu::always_inline]] inline Vector<T> load(const T* source, std::int64_t count) {
  return count == vector_lanes<T> ? load_vector<vector_lanes<T>>(source) : load_first(source, count);
}

template <class T>
[[gnu::always_inline]] inline void store(T* target, Vector<T> vector, std::int64_t count) {
  count == vector_lanes<T> ? store_vector(target, vector) : store_first(target, vector, count);
}

template <class T>
void resample(const ResampledRows& shared) {
  const ResampledRows rows = shared;
  const T* const x = static_cast<const T*>(rows.x);
  const T* const weights = static_cast<const T*>(rows.weights);
  for (std::int64_t q = 0; q < rows.outputs; ++q) {
    for_vectors<T>(rows.columns, [&](std::int64_t column, std::int64_t count) {
      Vector<T> sum = {};
      for (std::int64_t term = q; term < rows.taps * rows.tap_stride; term += rows.tap_stride) {
        if (rows.positions[term] >= 0)
          sum += load(x + rows.positions[term] * rows.pitch + column, count) * weights[term];
      }
      store(static_cast<T*>(rows.y) + q * rows.pitch + column, sum, count);
    });
  }
}

template <class T>
void resample_grad(const ResampledRows& shared) {
  const ResampledRows rows = shared;
  for (std::int64_t q = 0; q < rows.outputs; ++q) {
    const T* const gradient = static_cast<const T*>(rows.y) + q * rows.pitch;
    for (std::int64_t term = q; term < rows.taps * rows.tap_stride; term += rows.tap_stride) {
      if (rows.positions[term] < 0) continue;
      T* const sums = static_cast<T*>(rows.x) + rows.positions[term] * rows.pitch;
      const T weight = static_cast<const T*>(rows.weights)[term];
      for_vectors<T>(rows.columns, [&](std::int64_t column, std::int64_t count) {
        store(sums + column, load(sums + column, count) + load(gradient + column, count) * weight, count);
      });
    }
  }
}

template <class T>
void resample_weight_grad(const ResampledRows& shared) {
  const ResampledRows rows = shared;
  for (std::int64_t q = 0; q < rows.outputs; ++q) {
    const T* const gradient = static_cast<const T*>(rows.y) + q * rows.pitch;
    for (std::int64_t term = q; term < rows.taps * rows.tap_stride; term += rows.tap_stride) {
      Vector<T> sums = {};
      if (rows.positions[term] >= 0) {
        const T* const x = static_cast<const T*>(rows.x) + rows.positions[term] * rows.pitch;
        for_vectors<T>(rows.columns, [&](std::int64_t column, std::int64_t count) {
          sums += load(x + column, count) * load(gradient + column, count);
        });
      }
      static_cast<T*>(rows.weights)[term] = sum_lanes<T, vector_lanes<T>>(sums);
    }
  }
}

template <class T>
void install(RealLoops& loops) {
  loops.resample = resample<T>;
  loops.resample_grad = resample_grad<T>;
  loops.resample_weight_grad = resample_weight_grad<T>;
}

}  // namespace

void install_resampling(Kernels& kernels) {
  install<float>(kernels.reals[DType::f32]);
  install<double>(kernels.reals[DType::f64]);
}

}  // namespace kiln::detail::cpu::simd
