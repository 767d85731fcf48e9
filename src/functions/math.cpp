#include <cmath>
#include <limits>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "functions/promotion.hpp"
#include "ir/word.hpp"
#include "kiln/ops/elementwise.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Operand truth_of(Operand x) {
  if (x.scalar) return x.scalar->real() != 0;
  return cast(std::move(x.tensor), DType::boolean);
}

/// Integers wrap, as they do in a kernel.
Scalar product(Scalar a, Scalar b) {
  if (a.dtype() == DType::f64 || b.dtype() == DType::f64) return a.real() * b.real();
  return static_cast<std::uint64_t>(a.integer()) * static_cast<std::uint64_t>(b.integer());
}

}  // namespace

AnyTensor combine_scaled(Fn fn, Operand a, Operand b, Scalar alpha) {
  const DType dtype = promote(fn, {&a, &b});
  if (alpha.dtype() == DType::f64 && !is_floating(real_type(dtype)))
    fail("{}: {} operands need an integer alpha, got {:#}", ir::info(fn).name, dtype, alpha.real());
  if (alpha.real() == 1) return map(fn, std::move(a), std::move(b));
  if (b.scalar) return cast(map(fn, std::move(a), product(*b.scalar, alpha)), dtype);
  AnyTensor scaled = cast(std::move(b.tensor), compute_type(dtype)) * alpha;
  if (!a.scalar) a.tensor = cast(std::move(a.tensor), scaled.dtype());
  return cast(map(fn, std::move(a), std::move(scaled)), dtype);
}

AnyTensor logical(Fn fn, Operand a, Operand b) {
  return map(fn, truth_of(std::move(a)), truth_of(std::move(b)));
}

AnyTensor bitwise_not(AnyTensor x) {
  if (is_floating(x.dtype())) fail("bitwise_not: not defined for {} tensors", x.dtype());
  const Scalar all_bits = x.dtype() == DType::boolean ? Scalar(true) : Scalar(-1);
  return map(Fn::bitwise_xor, std::move(x), all_bits);
}

AnyTensor isinf(AnyTensor x) { return equal(map(Fn::abs, std::move(x)), infinity); }

AnyTensor isfinite(AnyTensor x) { return map(Fn::lt, map(Fn::abs, std::move(x)), infinity); }

AnyTensor masked_fill(AnyTensor x, AnyTensor mask, Operand value) {
  if (mask.dtype() != DType::boolean) fail("masked_fill: expected a bool mask, got {}", mask.dtype());
  if (!try_broadcast(x.shape(), mask.shape()))
    fail("masked_fill: shapes do not broadcast: {} and {}", x.shape(), mask.shape());
  const DType dtype = x.dtype();
  if (!value.scalar) {
    if (value.tensor.rank() > 0)
      fail("masked_fill: expected a value without axes, got {}", value.tensor.shape());
    value.tensor = cast(std::move(value.tensor), dtype);
  } else if (!fits(*value.scalar, dtype)) {
    fail("masked_fill: {} does not fit in {}", value.scalar->real(), dtype);
  } else if (!is_floating(real_type(dtype))) {
    value.scalar = ir::from_word(ir::to_word(*value.scalar, compute_type(dtype)), compute_type(dtype));
  }
  return where(std::move(mask), std::move(value), std::move(x));
}

AnyTensor clamp(AnyTensor x, std::optional<Operand> min, std::optional<Operand> max) {
  if (!min && !max) fail("clamp: expected a min or a max");
  if (!min || !max) {
    Operand operand(x);
    Operand& bound = min ? *min : *max;
    // Integers have no infinity for the missing bound. Without gradients, `clamp` equals these two ops.
    if (!is_floating(promote(Fn::clamp, {&operand, &bound})))
      return map(min ? Fn::maximum : Fn::minimum, std::move(x), std::move(bound));
  }
  return map(Fn::clamp, std::move(x), std::move(min).value_or(-infinity), std::move(max).value_or(infinity));
}

AnyTensor round(AnyTensor x, int decimals) {
  const DType dtype = x.dtype();
  if (decimals == 0) return map(Fn::round, std::move(x));
  if (!is_floating(dtype)) fail("round: decimals need a floating dtype, got {}", dtype);
  // A positive power of ten is exact, and its reciprocal is not.
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  x = map(Fn::round, map(decimals > 0 ? Fn::mul : Fn::div, widen(std::move(x)), scale));
  return cast(map(decimals > 0 ? Fn::div : Fn::mul, std::move(x), scale), dtype);
}

AnyTensor pow(Operand base, Operand exponent) {
  const DType dtype = promote(Fn::pow, {&base, &exponent});
  if (!exponent.scalar) return map(Fn::pow, std::move(base), std::move(exponent));
  const double power = exponent.scalar->real();
  if (power < 0 && !is_floating(real_type(dtype)))
    fail("pow: an integer tensor takes no negative integer power, got {}", power);

  // The usual powers cost a fraction of the general function.
  AnyTensor x = cast(std::move(base.tensor), dtype);
  if (power == 2) return square(x);
  if (power == 3) return square(x) * x;
  if (power == 0.5) return sqrt(std::move(x));
  if (power == -0.5) return map(Fn::rsqrt, std::move(x));
  if (power == -1) return 1.0 / std::move(x);
  return map(Fn::pow, std::move(x), std::move(exponent));
}

}  // namespace kiln::detail
