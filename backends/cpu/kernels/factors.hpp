#pragma once

#include <cstdint>
#include <span>

// The loops that the matrix factorizations spend their time in.
namespace kiln::detail::cpu {

/// A view of a column-major matrix. Its rows are whole blocks, so that no loop has a remainder.
struct Columns {
  static constexpr std::int64_t block = 8;

  double* data;
  std::int64_t rows;
  std::int64_t count;
  std::int64_t pitch;

  double* operator[](std::int64_t column) const { return data + column * pitch; }
};

/// Turns column `first` into `cosine * first + sine * second`, and keeps `second` orthogonal to it.
struct Rotation {
  std::int32_t first;
  std::int32_t second;
  double cosine;
  double sine;
};

/// `a -= v @ w.T + w @ v.T`, and then `y += a @ x`, for a symmetric `a`.
struct SymmetricStep {
  const double* v;
  const double* w;
  const double* x;
  double* y;
};

struct FactorLoops {
  /// `a -= tau * v @ v.T @ a`.
  void (*reflect)(Columns a, const double* v, double tau) = nullptr;
  /// `a -= x @ y.T`.
  void (*subtract_outer)(Columns a, const double* x, const double* y) = nullptr;
  /// `y -= a @ x`.
  void (*subtract_product)(Columns a, const double* x, double* y) = nullptr;
  /// The same for the columns of `y`. Each has its own `x`, as far from it as the first's is.
  void (*subtract_products)(Columns a, const double* x, Columns y) = nullptr;
  /// Takes one block of columns, from its whole diagonal block down.
  void (*update_symmetric)(Columns a, SymmetricStep step) = nullptr;
  void (*rotate)(Columns a, std::span<const Rotation> rotations) = nullptr;
};

}  // namespace kiln::detail::cpu
