#pragma once

#include <bit>
#include <concepts>
#include <cstdint>

#include "kiln/core/dtype.hpp"

namespace kiln {

/// A number given to an op in place of a tensor. It remembers whether it was a bool, an integer or a
/// real, because that takes part in type promotion.
class Scalar {
 public:
  constexpr Scalar() = default;
  template <std::integral T>
  constexpr Scalar(T value)
      : integer_(static_cast<std::int64_t>(value)),
        dtype_(std::same_as<T, bool> ? DType::boolean : DType::i64) {}
  template <std::floating_point T>
  constexpr Scalar(T value) : real_(static_cast<double>(value)), dtype_(DType::f64) {}

  /// How the number is held: bool, i64 or f64.
  constexpr DType dtype() const { return dtype_; }

  /// The number as a double.
  constexpr double real() const { return dtype_ == DType::f64 ? real_ : static_cast<double>(integer_); }

  /// The number as an integer. A real is truncated and saturates; NaN gives 0.
  std::int64_t integer() const;

  /// Whether both have the same dtype and the same bits, so that no op can tell them apart.
  friend constexpr bool operator==(const Scalar& a, const Scalar& b) {
    return a.dtype_ == b.dtype_ && a.bits() == b.bits();
  }

 private:
  constexpr std::int64_t bits() const {
    return dtype_ == DType::f64 ? std::bit_cast<std::int64_t>(real_) : integer_;
  }

  union {
    std::int64_t integer_ = 0;
    double real_;
  };
  DType dtype_ = DType::i64;
};

}  // namespace kiln
