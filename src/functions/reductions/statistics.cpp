#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/elementwise.hpp"
#include "kiln/ops/reductions.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

using Kind = ops::Reduce::Kind;

/// Casts a reduction's result to `dtype`, and drops its reduced `axes` unless `keepdim`.
AnyTensor finish(AnyTensor result, DType dtype, AxisSet axes, bool keepdim) {
  const Shape shape = keepdim ? result.shape() : drop_axes(result.shape(), axes);
  return reshape(cast(std::move(result), dtype), shape);
}

}  // namespace

AnyTensor variance(AnyTensor x, const Axes& dims, double correction, bool keepdim, bool root) {
  const std::string_view op = root ? "std" : "var";
  const DType dtype = x.dtype();
  if (!is_floating(dtype)) fail("{}: expected a floating dtype, got {}", op, dtype);
  const AxisSet axes = axis_set(op, dims, x.shape());
  const double freedom = std::max(static_cast<double>(count_along(x.shape(), axes)) - correction, 0.0);

  // Centred first, because the mean of the squares less the square of the mean loses every digit.
  x = widen(std::move(x));
  AnyTensor result = sum(square(x - reduce(Kind::mean, x, dims, true)), dims, true) / freedom;
  if (root) {
    // The root has no slope at 0, and PyTorch gives a constant row a zero gradient.
    const AnyTensor is_constant = equal(result, 0);
    result = where(is_constant, 0.0, sqrt(where(is_constant, 1.0, std::move(result))));
  }
  return finish(std::move(result), dtype, axes, keepdim);
}

AnyTensor logsumexp(AnyTensor x, const Axes& dims, bool keepdim) {
  const AxisSet axes = axis_set("logsumexp", dims, x.shape());
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::f32;
  x = cast(std::move(x), compute_type(dtype));
  Operand shift = 0.0;
  if (count_along(x.shape(), axes) > 0) {
    // The result does not depend on the shift, so no gradient need go through it.
    const AnyTensor peak = reduce(Kind::max, run(ops::Detach{}, x), dims, true);
    shift = where(isinf(peak), 0.0, peak);
  }
  return finish(log(sum(exp(std::move(x) - shift), dims, true)) + shift, dtype, axes, keepdim);
}

}  // namespace kiln::detail
