#pragma once

#include <array>

#include "ir/program_builder.hpp"

// Dot products of reals with 8- or 4-bit integers. Turning each integer into a real would take a GPU longer
// than reading it, so the reals become integers instead, once for many products.
namespace kiln::detail {

/// The integers of i32 words as one byte each. Of 4-bit integers, a word's even ones come before its odd
/// ones.
ir::Exprs as_bytes(const ir::Exprs& words, int bits);

/// Some reals as 23-bit multiples of one unit, which is about the precision that the largest has as an f32.
/// Each is three signed bytes, its digits.
class FixedPoint {
 public:
  /// There are as many reals as whole words have integers of `bits` bits.
  FixedPoint(ir::ProgramBuilder& builder, const ir::Exprs& reals, int bits);

  /// The f32 dot product with the integers of `as_bytes`, each less `zero`.
  ir::Expr dot(const ir::Exprs& bytes, const ir::Expr& zero) const;

 private:
  /// For each place from the lowest, words with the digits of four reals.
  std::array<ir::Exprs, 3> digits_;
  ir::Expr unit_;
  ir::Expr negated_sum_;
};

}  // namespace kiln::detail
