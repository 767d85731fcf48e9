#include "kiln/array/statistics.hpp"

#include <algorithm>

#include "kiln/array/arranging.hpp"
#include "ops/complex.hpp"
#include "ops/composite/primitive.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// A scan in log2(length) steps, each of which combines every element with the one `distance` before it.
AnyTensors extremes_by_doubling(const ops::Primitive& op, AnyTensors& inputs) {
  AnyTensor values = inputs[0];
  const int axis = values.rank() + static_cast<int>(op.parameters[0]);
  AnyTensor positions = expand(positions_along(values, axis), values.shape());
  for (std::int64_t distance = 1; distance < values.shape()[axis]; distance *= 2) {
    const auto earlier = [&](const AnyTensor& line) { return slice(line, axis, 0, -distance, 1); };
    const auto later = [&](const AnyTensor& line) { return slice(line, axis, distance, {}, 1); };
    const AnyTensor takes_over =
        map(op.parameters[1] != 0 ? Fn::ge : Fn::le, later(values), earlier(values)) | isnan(later(values));
    for (AnyTensor* const line : {&values, &positions})
      *line =
          joined({slice(*line, axis, 0, distance, 1), where(takes_over, later(*line), earlier(*line))}, axis);
  }
  return {positions};
}

constexpr PrimitiveRules extreme_positions{
    .name = "running_extreme",
    .results = [](const ops::Primitive&,
                  Specs inputs) { return ResultSpecs{{inputs[0]->shape, DType::i64}}; },
    .compute = extremes_by_doubling,
    .known = KnownPrimitive::running_extreme,
    .fuses = true};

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
  if (is_complex(x.dtype())) fail("{}: not defined for {} tensors", op, x.dtype());
  const AnyTensor indices =
      run_primitive({&extreme_positions, {axis - lines.rank(), largest ? 1 : 0}}, {stop_gradient(lines)})[0];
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
  const AnyTensor exponents = at_least_1d(widen(values));
  if (x.shape().numel() == 0) return as_inexact(x);
  const AnyTensor peaks = running_extreme(stop_gradient(exponents), axis, true).values;
  const AnyTensor earlier = joined({slice(peaks, axis, 0, 1, 1), slice(peaks, axis, 0, -1, 1)}, axis);
  const AnyTensor factors =
      run(ops::Scan{ops::Scan::Kind::linear, axis}, ratio(earlier, peaks), ratio(exponents, peaks));
  return cast(reshape(peaks + log(factors), x.shape()), values.dtype());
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
