#include "ir/derivative.hpp"

#include <numbers>

#include "core/fail.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln::detail::ir {
namespace {

Term operator-(const Term& a) { return {Fn::neg, {a}}; }
Term operator+(const Term& a, const Term& b) { return {Fn::add, {a, b}}; }
Term operator-(const Term& a, const Term& b) { return {Fn::sub, {a, b}}; }
Term operator*(const Term& a, const Term& b) { return {Fn::mul, {a, b}}; }
Term operator/(const Term& a, const Term& b) { return {Fn::div, {a, b}}; }
Term operator<(const Term& a, const Term& b) { return {Fn::lt, {a, b}}; }
Term operator<=(const Term& a, const Term& b) { return {Fn::le, {a, b}}; }
Term operator&(const Term& a, const Term& b) { return {Fn::bitwise_and, {a, b}}; }
Term operator|(const Term& a, const Term& b) { return {Fn::bitwise_or, {a, b}}; }
Term equal(const Term& a, const Term& b) { return {Fn::eq, {a, b}}; }
Term where(const Term& condition, const Term& a, const Term& b) { return {Fn::where, {condition, a, b}}; }
Term of(Fn fn, const Term& a) { return {fn, {a}}; }
Term sigmoid(const Term& a) { return of(Fn::sigmoid, a); }

Term recurring(Term term) {
  term.recurs = true;
  return term;
}

/// The gradient of each operand, except those that are always scalars. Kinks and NaN follow PyTorch. Where
/// there is a choice a formula reads the result `y`, since the next op usually saves that anyway.
///
/// Second derivatives are those of these formulas, so a branch that `where` drops must not overflow: its zero
/// gradient would become NaN.
std::vector<Term> gradients_of(Fn fn) {
  const Term a(Term::Kind::operand, 0);
  const Term b(Term::Kind::operand, 1);
  const Term c(Term::Kind::operand, 2);
  const Term y(Term::Kind::result, 0);
  const Term g(Term::Kind::gradient, 0);
  const Term shared_on_tie = where(equal(a, b), g * 0.5, g);
  // The factored form avoids cancellation near |a| = 1.
  const Term one_minus_square = (1.0 - a) * (1.0 + a);
  const Term slope_of_erf = 2 * std::numbers::inv_sqrtpi * of(Fn::exp, -(a * a));

  switch (fn) {
    case Fn::copy: return {g};
    case Fn::neg: return {-g};
    case Fn::abs: return {g * of(Fn::sign, a)};
    case Fn::sign:
    case Fn::floor:
    case Fn::ceil:
    case Fn::round:
    case Fn::trunc: return {0.0};
    case Fn::sqrt: return {g / (2.0 * y)};
    case Fn::rsqrt: return {-0.5 * g * (y * y * y)};
    case Fn::exp: return {g * y};
    case Fn::exp2: return {g * y * std::numbers::ln2};
    case Fn::expm1: return {g * (y + 1.0)};
    case Fn::log: return {g / a};
    case Fn::log2: return {g / (a * std::numbers::ln2)};
    case Fn::log10: return {g / (a * std::numbers::ln10)};
    case Fn::log1p: return {g / (a + 1.0)};
    case Fn::sin: return {g * of(Fn::cos, a)};
    case Fn::cos: return {-g * of(Fn::sin, a)};
    case Fn::tan: return {g * (1.0 + y * y)};
    case Fn::asin: return {g * of(Fn::rsqrt, one_minus_square)};
    case Fn::acos: return {-g * of(Fn::rsqrt, one_minus_square)};
    case Fn::atan: return {g / (1.0 + a * a)};
    case Fn::sinh: return {g * of(Fn::cosh, a)};
    case Fn::cosh: return {g * of(Fn::sinh, a)};
    case Fn::tanh: return {g * (1.0 - y * y)};
    case Fn::asinh: return {g * of(Fn::rsqrt, a * a + 1.0)};
    case Fn::acosh: return {g * of(Fn::rsqrt, (a - 1.0) * (a + 1.0))};
    case Fn::atanh: return {g / one_minus_square};
    case Fn::erf: return {g * slope_of_erf};
    case Fn::erfc: return {-g * slope_of_erf};

    case Fn::add: return {g, g};
    case Fn::sub: return {g, -g};
    case Fn::mul: return {g * b, g * a};
    case Fn::fma: return {g * b, g * a, g};
    case Fn::div: return {g / b, -g * (a / b / b)};
    case Fn::trunc_divide:
    case Fn::floor_divide: return {0.0, 0.0};
    case Fn::fmod: return {g, -g * Term(Fn::trunc_divide, {a, b})};
    case Fn::remainder: return {g, -g * Term(Fn::floor_divide, {a, b})};
    case Fn::pow: {
      // At a zero base, x^0 and 0^y are constants, not 0 times infinity.
      const Term base = where(equal(a, 0.0) & equal(b, 0.0), 1.0, a);
      return {where(equal(b, 0.0) & of(Fn::isnan, a), 0.0, g * (b * Term(Fn::pow, {base, b - 1.0}))),
              g * (y * of(Fn::log, where(equal(a, 0.0) & (0.0 <= b), 1.0, a)))};
    }
    case Fn::copysign: return {g * of(Fn::sign, a) * of(Fn::sign, y), 0.0};
    case Fn::atan2: {
      const Term square = recurring(a * a + b * b);
      const Term divisor = where(equal(square, 0.0), 1.0, square);
      return {g * b / divisor, -g * a / divisor};
    }
    case Fn::logaddexp: return {g * sigmoid(a - b), g * sigmoid(b - a)};
    case Fn::maximum: return {where(a < b, 0.0, shared_on_tie), where(b < a, 0.0, shared_on_tie)};
    case Fn::minimum: return {where(b < a, 0.0, shared_on_tie), where(a < b, 0.0, shared_on_tie)};
    case Fn::clamp:
      return {where((b <= a) & (a <= c), g, 0.0), where((a < b) & (b < c), g, 0.0),
              where((c < a) | (c < b), g, 0.0)};
    case Fn::lerp: return {g * (1.0 - c), g * c, g * (b - a)};
    case Fn::masked_mul: return {where(0.0 < c, g * b, 0.0), where(0.0 < c, g * a, 0.0), 0.0};
    case Fn::where: return {0.0, where(a, g, 0.0), where(a, 0.0, g)};

    case Fn::relu: return {where(y <= 0.0, 0.0, g)};
    case Fn::leaky_relu: return {where(0.0 < a, g, g * b), where(0.0 < a, 0.0, g * a)};
    case Fn::hardtanh: return {where((a <= b) | (c <= a), 0.0, g)};
    case Fn::sigmoid: return {g * (1.0 - y) * y};
    case Fn::logsigmoid: return {g * sigmoid(-a)};
    case Fn::hardsigmoid: return {where(of(Fn::abs, a) < 3.0, g * (1.0 / 6), 0.0)};
    case Fn::hardswish: return {where(a <= -3.0, 0.0, where(a < 3.0, g * (a * (1.0 / 3) + 0.5), g))};
    case Fn::silu: {
      const Term gate = recurring(sigmoid(a));
      return {g * gate * (1.0 + a * (1.0 - gate))};
    }
    case Fn::mish: {
      const Term gate = recurring(of(Fn::tanh, Term(Fn::softplus, {a, 1.0, 20.0})));
      return {g * (gate + a * sigmoid(a) * (1.0 - gate * gate))};
    }
    case Fn::gelu: {
      constexpr double root_half = std::numbers::sqrt2 / 2;
      const Term density = root_half * std::numbers::inv_sqrtpi * of(Fn::exp, -0.5 * a * a);
      return {g * (0.5 * (1.0 + of(Fn::erf, a * root_half)) + a * density)};
    }
    case Fn::gelu_tanh: return {g * Term(Fn::gelu_tanh_slope, {a, b, c})};
    case Fn::gelu_tanh_slope: {
      // The function is `a * sigmoid(v)`, where v has the derivatives `rate` and `12 c a`.
      const Term cubic = recurring(2.0 * c * a * a);
      const Term gate = recurring(sigmoid(a * (2.0 * b + cubic)));
      const Term rate = recurring(2.0 * b + 3.0 * cubic);
      const Term spread = recurring(gate * (1.0 - gate));
      return {g * (spread * (2.0 * rate + 6.0 * cubic) + spread * (1.0 - 2.0 * gate) * a * rate * rate)};
    }
    case Fn::elu: {
      const Term negative = recurring(a <= 0.0);
      return {where(negative, g * b * c * of(Fn::exp, where(negative, a, 0.0) * c), g)};
    }
    case Fn::softplus: {
      const Term scaled = recurring(a * b);
      return {where(c < scaled, g, g * sigmoid(scaled))};
    }
    default: return {};
  }
}

void survey(const Term& term, Derivative& derivative) {
  if (term.kind == Term::Kind::operand)
    derivative.reads_operand[static_cast<std::size_t>(term.number)] = true;
  if (term.kind == Term::Kind::result) derivative.reads_result = true;
  const FnInfo& function = info(term.fn);
  const bool is_exact = function.is_predicate() || !function.takes_reals() || term.fn == Fn::where;
  if (term.kind == Term::Kind::apply && !is_exact) ++derivative.roundings;
  for (const Term& operand : term.operands) survey(operand, derivative);
}

}  // namespace

const Derivative& derivative(Fn fn, int position) {
  using Table = std::array<std::vector<Derivative>, function_count>;
  static Immortal<Table> table([] {
    Table rows;
    for (int row = 0; row < function_count; ++row) {
      for (const Term& term : gradients_of(static_cast<Fn>(row)))
        survey(term, rows[row].emplace_back(Derivative{term}));
    }
    return rows;
  }());
  const std::vector<Derivative>& row = (*table)[static_cast<int>(fn)];
  if (position >= std::ssize(row)) fail("{}: the function has no derivative", info(fn).name);
  return row[position];
}

}  // namespace kiln::detail::ir
