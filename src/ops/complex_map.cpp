// The element-wise functions of complex numbers, as formulas in their parts.
#include <numbers>
#include <vector>

#include "ir/typing.hpp"
#include "ops/complex.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// A real operand has no imaginary part, since a zero there would turn an infinity into NaN.
struct Number {
  AnyTensor re;
  AnyTensor im = {};

  bool is_real() const { return !im.defined(); }
  AnyTensor imaginary() const { return is_real() ? full_like(re, 0, Shape()) : im; }
};

Number negated(const Number& z) { return {-z.re, z.is_real() ? z.im : -z.im}; }

Number plus(const Number& a, const Number& b) {
  if (a.is_real() || b.is_real()) return {a.re + b.re, distinct(a.is_real() ? b.im : a.im)};
  return {a.re + b.re, a.im + b.im};
}

Number times(const Number& a, const Number& b) {
  if (a.is_real()) return {a.re * b.re, a.re * b.im};
  if (b.is_real()) return times(b, a);
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

Number over(const Number& a, const Number& b) {
  if (b.is_real()) return {a.re / b.re, a.im / b.re};
  // The divisor is scaled first, so that its square neither overflows nor underflows.
  const AnyTensor scale = stop_gradient(maximum(abs(b.re), abs(b.im)));
  const Number unit{b.re / scale, -b.im / scale};
  return over(times(a, unit), {(square(unit.re) + square(unit.im)) * scale});
}

Number exponential(const Number& z) {
  const AnyTensor length = exp(z.re);
  return {length * cos(z.im), length * sin(z.im)};
}

Number logarithm(const Number& z) {
  return {log(magnitude(z.re, z.imaginary())), map(Fn::atan2, z.imaginary(), z.re)};
}

Number root(const Number& z) {
  const AnyTensor is_right = z.re >= 0;
  // `abs` would have no slope on the imaginary axis, where the root is smooth.
  const AnyTensor larger = sqrt((magnitude(z.re, z.im) + where(is_right, z.re, -z.re)) * 0.5);
  const AnyTensor smaller = z.im / where(equal(larger, 0), 1.0, larger * 2);
  const AnyTensor is_below = has_minus_sign(z.im);
  return {where(is_right, larger, where(is_below, -smaller, smaller)),
          where(is_right, smaller, where(is_below, -larger, larger))};
}

Number power(const Number& base, const Number& exponent) {
  const AnyTensor is_zero = equal(base.re, 0) & equal(base.imaginary(), 0);
  const Number result = exponential(times(logarithm({where(is_zero, 1.0, base.re), base.im}), exponent));
  const AnyTensor at_zero = map(Fn::pow, 0.0, stop_gradient(exponent.re));
  return {where(is_zero, at_zero, result.re), where(is_zero, 0.0, result.im)};
}

/// The form with `tanh` of the real part, which does not overflow as the quotient of sinh and cosh does.
Number hyperbolic_tangent(const Number& z) {
  const AnyTensor real = map(Fn::tanh, z.re);
  const AnyTensor imaginary = map(Fn::tan, z.im);
  return over({real, imaginary}, {full_like(real, 1, Shape()), real * imaginary});
}

/// Undefined parts if the function takes no complex numbers.
Number evaluate(Fn fn, const std::vector<Number>& operands) {
  const Number& z = operands[0];
  const Number& w = operands.back();
  const auto number = [&](double value) { return Number{full_like(z.re, value, Shape())}; };
  const auto sinh = [](const AnyTensor& x) { return map(Fn::sinh, x); };
  const auto cosh = [](const AnyTensor& x) { return map(Fn::cosh, x); };
  switch (fn) {
    case Fn::neg: return negated(z);
    case Fn::add: return plus(z, w);
    case Fn::sub: return plus(z, negated(w));
    case Fn::mul: return times(z, w);
    case Fn::div: return over(z, w);
    case Fn::pow: return power(z, w);
    case Fn::sqrt: return root(z);
    case Fn::rsqrt: return over(number(1), root(z));
    case Fn::exp: return exponential(z);
    case Fn::exp2: return exponential(times(z, number(std::numbers::ln2)));
    case Fn::log: return logarithm(z);
    case Fn::log2: return over(logarithm(z), number(std::numbers::ln2));
    case Fn::log10: return over(logarithm(z), number(std::numbers::ln10));
    case Fn::sin: return {sin(z.re) * cosh(z.im), cos(z.re) * sinh(z.im)};
    case Fn::cos: return {cos(z.re) * cosh(z.im), -sin(z.re) * sinh(z.im)};
    case Fn::sinh: return {sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im)};
    case Fn::cosh: return {cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im)};
    case Fn::tanh: return hyperbolic_tangent(z);
    case Fn::tan: {
      const Number turned = hyperbolic_tangent({-z.im, z.re});
      return {turned.im, -turned.re};
    }
    case Fn::sigmoid: return times(plus(hyperbolic_tangent(times(z, number(0.5))), number(1)), number(0.5));
    default: return {};
  }
}

}  // namespace

AnyTensor map_complex(const ops::Map& op, std::span<const AnyTensor> inputs) {
  if (op.fn == Fn::copy && op.dtype == DType::boolean) return differs(inputs[0], 0);
  if (op.fn == Fn::copy && !is_complex(op.dtype))
    fail("cast: {} to {} would drop the imaginary parts; use real, imag or abs", inputs[0].dtype(), op.dtype);
  if (op.fn == Fn::copy) return to_complex(inputs[0], op.dtype);

  const DType part = real_type(op.dtype);
  Executor& executor = inputs[0].executor();
  std::vector<Number> operands;
  for (int position = 0, next = 0; position < ir::info(op.fn).operands; ++position) {
    const Operand given = op.scalars[position] ? Operand(*op.scalars[position]) : Operand(inputs[next++]);
    if (!given.scalar && is_complex(given.tensor.dtype())) {
      operands.push_back({cast(real_part(given.tensor), part), cast(imaginary_part(given.tensor), part)});
    } else {
      operands.push_back(
          {as_tensor(given, executor, ir::is_condition(op.fn, position) ? DType::boolean : part)});
    }
  }

  const Number& z = operands[0];
  const Number& w = operands.back();
  switch (op.fn) {
    case Fn::abs: return magnitude(z.re, z.im);
    case Fn::isnan: return isnan(z.re) | isnan(z.im);
    case Fn::logical_not: return equal(z.re, 0) & equal(z.im, 0);
    case Fn::eq: return equal(z.re, w.re) & equal(z.imaginary(), w.imaginary());
    case Fn::ne: return differs(z.re, w.re) | differs(z.imaginary(), w.imaginary());
    default: break;
  }
  const Number result = op.fn == Fn::where ? Number{where(z.re, operands[1].re, w.re),
                                                    where(z.re, operands[1].imaginary(), w.imaginary())}
                                           : evaluate(op.fn, operands);
  if (result.is_real()) fail("{}: not defined for {} tensors", ops::name(op), op.dtype);
  return Complex::make(result.re, expand(result.im, result.re.shape()));
}

}  // namespace kiln::detail
