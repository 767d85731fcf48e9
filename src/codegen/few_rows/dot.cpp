#include "codegen/few_rows/dot.hpp"

#include <utility>

namespace kiln::detail {

using ir::Expr;
using ir::Exprs;
using ir::Fn;

Expr combine_lanes(ir::ProgramBuilder& builder, Fn fn, Expr value, int least, int end) {
  for (int distance = least; distance < end; distance *= 2)
    value = ir::apply(fn, {value, builder.shuffle_xor(value, distance)});
  return value;
}

Expr dot(const Exprs& a, const Exprs& b, Expr start) {
  for (std::size_t i = 0; i < a.size(); ++i) start = fma(a[i], b[i], start);
  return start;
}

ScatteredSums scatter_sums(ir::ProgramBuilder& builder, Exprs values, const Expr& lane, int least, int end) {
  Expr first = builder.typed(0, DType::i32);
  int repeats = 0;
  for (int distance = end / 2; distance >= least; distance /= 2) {
    const std::size_t half = values.size() / 2;
    if (half == 0) {
      values[0] = values[0] + builder.shuffle_xor(values[0], distance);
      repeats |= distance;
      continue;
    }
    const Expr is_upper = (lane & distance) > 0;
    for (std::size_t i = 0; i < half; ++i) {
      const Expr sent = where(is_upper, values[i], values[i + half]);
      values[i] = where(is_upper, values[i + half], values[i]) + builder.shuffle_xor(sent, distance);
    }
    values.resize(half);
    first = first + where(is_upper, builder.typed(half, DType::i32), 0);
  }
  return {std::move(values), first, (lane & repeats) == 0};
}

}  // namespace kiln::detail
