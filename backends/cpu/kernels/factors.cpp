// The inner loops of the matrix factorizations.
#include "cpu/kernels/install.hpp"
#include "cpu/kernels/vector.hpp"

namespace kiln::detail::cpu::simd {
namespace {

constexpr int lanes = vector_lanes<double>;
using Doubles = Vector<double>;

[[gnu::always_inline]] inline Doubles load(const double* source) { return load_vector<lanes>(source); }

/// Calls `body<Width>(first)` on groups of columns, which share the loads of a vector.
[[gnu::always_inline]] inline void for_groups(std::int64_t columns, const auto& body) {
  std::int64_t first = 0;
  for (; first + 4 <= columns; first += 4) body.template operator()<4>(first);
  for (; first < columns; ++first) body.template operator()<1>(first);
}

template <int Width>
[[gnu::always_inline]] inline void subtract_multiples(const Columns& a, std::int64_t first, const double* x,
                                                      const double (&factors)[Width]) {
  for (std::int64_t i = 0; i < a.rows; i += lanes) {
    const Doubles part = load(x + i);
    for (int j = 0; j < Width; ++j)
      store_vector(a[first + j] + i, load(a[first + j] + i) - part * factors[j]);
  }
}

void reflect(Columns a, const double* v, double tau) {
  for_groups(a.count, [&]<int Width>(std::int64_t first) {
    Doubles sums[Width] = {};
    for (std::int64_t i = 0; i < a.rows; i += lanes) {
      for (int j = 0; j < Width; ++j) sums[j] += load(a[first + j] + i) * load(v + i);
    }
    double factors[Width];
    for (int j = 0; j < Width; ++j) factors[j] = tau * sum_lanes<double, lanes>(sums[j]);
    subtract_multiples(a, first, v, factors);
  });
}

void subtract_outer(Columns a, const double* x, const double* y) {
  for_groups(a.count, [&]<int Width>(std::int64_t first) {
    double factors[Width];
    for (int j = 0; j < Width; ++j) factors[j] = y[first + j];
    subtract_multiples(a, first, x, factors);
  });
}

template <int Width>
[[gnu::always_inline]] inline void subtract_from_columns(const Columns& a, const double* x, double* y,
                                                         std::int64_t pitch) {
  for_groups(a.rows / lanes, [&]<int Height>(std::int64_t first) {
    Doubles sums[Width][Height];
    for (int n = 0; n < Width * Height; ++n)
      sums[n / Height][n % Height] = load(y + n / Height * pitch + (first + n % Height) * lanes);
    for (std::int64_t j = 0; j < a.count; ++j) {
#pragma GCC unroll 16
      for (int n = 0; n < Width * Height; ++n)
        sums[n / Height][n % Height] -= load(a[j] + (first + n % Height) * lanes) * x[n / Height * pitch + j];
    }
    for (int n = 0; n < Width * Height; ++n)
      store_vector(y + n / Height * pitch + (first + n % Height) * lanes, sums[n / Height][n % Height]);
  });
}

void subtract_product(Columns a, const double* x, double* y) { subtract_from_columns<1>(a, x, y, 0); }

void subtract_products(Columns a, const double* x, Columns y) {
  constexpr int width = vector_bytes == 64 ? 4 : 2;
  std::int64_t j = 0;
  for (; j + width <= y.count; j += width) subtract_from_columns<width>(a, x + j * y.pitch, y[j], y.pitch);
  for (; j < y.count; ++j) subtract_product(a, x + j * y.pitch, y[j]);
}

void update_symmetric(Columns a, SymmetricStep step) {
  for_groups(a.count, [&]<int Width>(std::int64_t first) {
    Doubles sums[Width] = {};
    double v[Width], w[Width], x[Width];
    for (int j = 0; j < Width; ++j) {
      v[j] = step.v[first + j];
      w[j] = step.w[first + j];
      x[j] = step.x[first + j];
    }
    for (std::int64_t i = 0; i < a.rows; i += lanes) {
      const Doubles v_part = load(step.v + i);
      const Doubles w_part = load(step.w + i);
      const Doubles x_part = load(step.x + i);
      Doubles mirrored = {};
      for (int j = 0; j < Width; ++j) {
        const Doubles part = load(a[first + j] + i) - v_part * w[j] - w_part * v[j];
        store_vector(a[first + j] + i, part);
        sums[j] += part * x_part;
        mirrored += part * x[j];
      }
      if (i >= Columns::block) store_vector(step.y + i, load(step.y + i) + mirrored);
    }
    for (int j = 0; j < Width; ++j) step.y[first + j] += sum_lanes<double, lanes>(sums[j]);
  });
}

// A sweep rotates neighbours, so the second column of one rotation stays in registers for the next.
void rotate(Columns a, std::span<const Rotation> rotations) {
  for_groups(a.rows / lanes, [&]<int Height>(std::int64_t first) {
    const auto part = [&](std::int64_t column, int i) { return a[column] + (first + i) * lanes; };
    for (std::size_t next = 0; next < rotations.size();) {
      std::int32_t column = rotations[next].first;
      Doubles held[Height];
      for (int i = 0; i < Height; ++i) held[i] = load(part(column, i));
      for (; next < rotations.size() && rotations[next].first == column; ++next) {
        const Rotation rotation = rotations[next];
        for (int i = 0; i < Height; ++i) {
          const Doubles other = load(part(rotation.second, i));
          store_vector(part(column, i), held[i] * rotation.cosine + other * rotation.sine);
          held[i] = other * rotation.cosine - held[i] * rotation.sine;
        }
        column = rotation.second;
      }
      for (int i = 0; i < Height; ++i) store_vector(part(column, i), held[i]);
    }
  });
}

}  // namespace

void install_factors(Kernels& kernels) {
  kernels.factors = {reflect, subtract_outer, subtract_product, subtract_products, update_symmetric, rotate};
}

}  // namespace kiln::detail::cpu::simd
