#include "kiln/array/statistics.hpp"

#include <algorithm>

#include "kiln/array/arranging.hpp"
#include "ops/complex.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// A scan in log2(length) steps, each of which combines every element with the one `distance` before it.
/// `combine(earlier, later)` maps lists of tensors, and returns the new later ones.
template <class Combine>
AnyTensors scan_by_doubling(AnyTensors lines, int axis, const Combine& combine) {
  for (std::int64_t distance = 1; distance < lines[0].shape()[axis]; distance *= 2) {
    AnyTensors earlier;
    AnyTensors later;
    for (const AnyTensor& line : lines) {
      earlier.push_back(slice(line, axis, 0, -distance, 1));
      later.push_back(slice(line, axis, distance, {}, 1));
    }
    later = combine(earlier, later);
    for (std::size_t i = 0; i < lines.size(); ++i)
      lines[i] = joined({slice(lines[i], axis, 0, distance, 1), later[i]}, axis);
  }
  return lines;
}

}  // namespace

AnyTensor nansum(const AnyTensor& x, const Axes& dims, bool keepdim) {
  return sum(masked_fill(x, isnan(x), 0), dims, keepdim);
}

AnyTensor nanmean(const AnyTensor& x, const Axes& dims, bool keepdim) {
  require_floating("nanmean", x);
  return cast(nansum(widen(x), dims, keepdim) / sum(!isnan(x), dims, keepdim), x.dtype());
}

AnyTensor cov(const AnyTensor& x, double correction) {
  if (x.rank() > 2) fail("cov: expected at most two axes, got {}", x.shape());
  const AnyTensor rows = with_least_rank(as_inexact(x), 2);
  const AnyTensor centred = widen(rows) - mean(widen(rows), 1, true);
  const double freedom = std::max(static_cast<double>(rows.shape()[1]) - correction, 0.0);
  return cast(squeeze(matmul(centred, conj(transposed(centred))) / freedom, {}), rows.dtype());
}

AnyTensor corrcoef(const AnyTensor& x) {
  const AnyTensor covariances = cov(x, 1);
  if (covariances.rank() == 0) return covariances / square(sqrt(covariances));
  const AnyTensor spreads = sqrt(diagonal(covariances, 0, 0, 1));
  return clamp(covariances / spreads / unsqueeze(spreads, 1), -1, 1);
}

Picked running_extreme(const AnyTensor& x, std::int64_t dim, bool largest) {
  const std::string_view op = largest ? "cummax" : "cummin";
  const int axis = wrap_axis(op, dim, x.shape());
  const AnyTensor lines = at_least_1d(x);
  const auto combine = [&](const AnyTensors& earlier, const AnyTensors& later) {
    const AnyTensor takes_over = map(largest ? Fn::ge : Fn::le, later[0], earlier[0]) | isnan(later[0]);
    return AnyTensors{where(takes_over, later[0], earlier[0]), where(takes_over, later[1], earlier[1])};
  };
  const AnyTensor indices = scan_by_doubling(
      {stop_gradient(lines), expand(positions_along(lines, axis), lines.shape())}, axis, combine)[1];
  return {reshape(run(ops::Gather{axis, op}, lines, indices), x.shape()), reshape(indices, x.shape())};
}

AnyTensor logcumsumexp(const AnyTensor& x, std::int64_t dim) {
  const int axis = wrap_axis("logcumsumexp", dim, x.shape());
  const AnyTensor values = as_inexact(x);
  // A sum is kept as its largest exponent and a factor, since one logarithm would round at the exponent's
  // size.
  const auto ratio = [](const AnyTensor& exponent, const AnyTensor& largest) {
    return exp(where(equal(exponent, largest) & isinf(largest), 0.0, exponent - largest));
  };
  const auto combine = [&](const AnyTensors& earlier, const AnyTensors& later) {
    const AnyTensor largest = maximum(earlier[0], later[0]);
    return AnyTensors{largest, earlier[1] * ratio(earlier[0], largest) + later[1] * ratio(later[0], largest)};
  };
  const AnyTensor exponents = at_least_1d(widen(values));
  const AnyTensor fixed = stop_gradient(exponents);
  const AnyTensors sums = scan_by_doubling({fixed, ratio(exponents, fixed)}, axis, combine);
  return cast(reshape(sums[0] + log(sums[1]), x.shape()), values.dtype());
}

AnyTensor diff(const AnyTensor& x, std::int64_t n, std::int64_t dim, const AnyTensor& prepend,
               const AnyTensor& append) {
  const int axis = wrap_existing_axis("diff", dim, x.shape());
  if (n < 0) fail("diff: expected an order that is not negative, got {}", n);
  AnyTensor line = n > 0 && prepend.defined() ? joined({prepend, x}, axis) : x;
  if (n > 0 && append.defined()) line = joined({line, append}, axis);
  for (; n > 0 && line.shape()[axis] > 0; --n)
    line = map(line.dtype() == DType::boolean ? Fn::ne : Fn::sub, slice(line, axis, 1, {}, 1),
               slice(line, axis, 0, -1, 1));
  return line;
}

AnyTensor trapezoids(const AnyTensor& y, const Operand& x, std::int64_t dim, bool is_running) {
  const int axis = wrap_existing_axis("trapezoid", dim, y.shape());
  Operand widths = x;
  if (!x.scalar && x.tensor.rank() > 0) {
    const AnyTensor points =
        x.tensor.rank() == 1 ? reshape(x.tensor, line_shape(y.rank(), axis, -1)) : x.tensor;
    widths = diff(points, 1, axis - y.rank(), {}, {});
  }
  const AnyTensor areas = (slice(y, axis, 1, {}, 1) + slice(y, axis, 0, -1, 1)) * 0.5 * widths;
  return is_running ? cumsum(areas, axis - y.rank()) : sum(areas, axis - y.rank());
}

}  // namespace kiln::detail
