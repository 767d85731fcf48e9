#pragma once

#include "ir/program_builder.hpp"

namespace kiln::detail {

inline ir::Expr fma(const ir::Expr& a, const ir::Expr& b, const ir::Expr& c) {
  return ir::apply(ir::Fn::fma, {a, b, c});
}

inline ir::Expr minimum(const ir::Expr& a, const ir::Expr& b) { return ir::apply(ir::Fn::minimum, {a, b}); }
inline ir::Expr maximum(const ir::Expr& a, const ir::Expr& b) { return ir::apply(ir::Fn::maximum, {a, b}); }

/// Combines the value over the lanes that differ in the bits from `least` up to `end`. Each gets the result.
ir::Expr combine_lanes(ir::ProgramBuilder& builder, ir::Fn fn, ir::Expr value, int least, int end);

/// The sum of the products, added to `start` in one chain.
ir::Expr dot(const ir::Exprs& a, const ir::Exprs& b, ir::Expr start);

/// What a lane has after `scatter_sums`.
struct ScatteredSums {
  /// The sums of the values from position `first` on.
  ir::Exprs sums;
  ir::Expr first;
  /// It holds in one of the lanes that have the same sums.
  ir::Expr is_owner;
};

/// Sums each of a power of two of values over the lanes that differ in the bits from `least` up to `end`.
/// Each step leaves a lane with half of the values, so the shuffles are about as many as the values.
ScatteredSums scatter_sums(ir::ProgramBuilder& builder, ir::Exprs values, const ir::Expr& lane, int least,
                           int end);

}  // namespace kiln::detail
