#pragma once

#include <cstdint>
#include <span>

#include "runtime/array.hpp"

// The problems that a device's numerical libraries solve. No driver refers to the code for them, so only a
// program that calls `linalg` or `fft` links it. Leading axes are a batch, and nothing is empty.
namespace kiln::detail::runtime {

struct MatrixProblem {
  enum class Kind : std::uint8_t {
    /// (a, of which the lower triangle is read) -> (a matrix with the factor as its lower triangle, the i32
    /// order of the first minor that is not positive, or 0).
    cholesky,
    /// (a) -> (both factors in one matrix, the i32 row that each row was swapped with, counted from 1).
    lu,
    /// (a) -> (q, a matrix with r as its upper triangle).
    qr,
    /// (a, of which the lower triangle is read) -> (ascending values, vectors if there is a second result).
    eigh,
    /// (a) -> (descending values, and u and vh if there are more results).
    svd,
    /// (a, b) -> (x).
    solve_triangular,
    /// (a, b) -> (x, the i32 place of the first pivot that is zero, counted from 1, or 0). Only the CPU has
    /// it.
    solve,
  };

  Kind kind;
  std::span<const TensorSpec> results;
  bool is_upper = false;
  bool has_unit_diagonal = false;
};

/// A transform along the last axis, without scaling. Complex numbers are pairs along one more axis.
struct FourierProblem {
  enum class Kind : std::uint8_t {
    forward,
    inverse,
    /// [..., length] -> [..., length / 2 + 1, 2].
    real_forward,
    /// The reverse. The imaginary parts that a real signal's spectrum cannot have are ignored.
    real_inverse,
  };

  Kind kind;
  std::int64_t length;

  bool is_real() const { return kind == Kind::real_forward || kind == Kind::real_inverse; }
  bool is_inverse() const { return kind == Kind::inverse || kind == Kind::real_inverse; }
  friend bool operator==(const FourierProblem&, const FourierProblem&) = default;
};

}  // namespace kiln::detail::runtime
