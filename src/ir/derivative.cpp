#include "ir/derivative.hpp"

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
Term operator==(const Term& a, const Term& b) { return {Fn::eq, {a, b}}; }
Term where(const Term& condition, const Term& a, const Term& b) { return {Fn::where, {condition, a, b}}; }

/// The gradient of each operand. Kinks and NaN are treated as PyTorch treats them. Where there is a choice a
/// formula reads the result `y`, since the next op usually keeps that anyway.
std::vector<Term> gradients_of(Fn fn) {
  const Term a(Term::Kind::operand, 0);
  const Term b(Term::Kind::operand, 1);
  const Term y(Term::Kind::result, 0);
  const Term g(Term::Kind::gradient, 0);
  const Term shared_on_tie = where(a == b, g * 0.5, g);

  switch (fn) {
    case Fn::copy: return {g};
    case Fn::neg: return {-g};
    case Fn::abs: return {g * Term(Fn::sign, {a})};
    case Fn::sign:
    case Fn::floor:
    case Fn::ceil:
    case Fn::round: return {0.0};
    case Fn::relu: return {where(y <= 0.0, 0.0, g)};
    case Fn::sqrt: return {g / (2.0 * y)};
    case Fn::rsqrt: return {-0.5 * g * (y * y * y)};
    case Fn::exp: return {g * y};
    case Fn::expm1: return {g * (y + 1.0)};
    case Fn::log: return {g / a};
    case Fn::sin: return {g * Term(Fn::cos, {a})};
    case Fn::cos: return {-g * Term(Fn::sin, {a})};
    case Fn::tanh: return {g * (1.0 - y * y)};
    case Fn::sigmoid: return {g * (1.0 - y) * y};
    case Fn::add: return {g, g};
    case Fn::sub: return {g, -g};
    case Fn::mul: return {g * b, g * a};
    case Fn::div: return {g / b, -g * (a / b / b)};
    case Fn::maximum: return {where(a < b, 0.0, shared_on_tie), where(b < a, 0.0, shared_on_tie)};
    case Fn::minimum: return {where(b < a, 0.0, shared_on_tie), where(a < b, 0.0, shared_on_tie)};
    case Fn::where: return {0.0, where(a, g, 0.0), where(a, 0.0, g)};
    default: return {};
  }
}

void note_reads(const Term& term, Derivative& derivative) {
  if (term.kind == Term::Kind::operand)
    derivative.reads_operand[static_cast<std::size_t>(term.number)] = true;
  if (term.kind == Term::Kind::result) derivative.reads_result = true;
  for (const Term& operand : term.operands) note_reads(operand, derivative);
}

}  // namespace

const Derivative& derivative(Fn fn, int position) {
  using Table = std::array<std::vector<Derivative>, function_count>;
  static Immortal<Table> table([] {
    Table rows;
    for (int row = 0; row < function_count; ++row) {
      for (const Term& term : gradients_of(static_cast<Fn>(row)))
        note_reads(term, rows[row].emplace_back(Derivative{term}));
    }
    return rows;
  }());
  const std::vector<Derivative>& row = (*table)[static_cast<int>(fn)];
  if (position >= std::ssize(row)) fail("{}: the function has no derivative", info(fn).name);
  return row[position];
}

}  // namespace kiln::detail::ir
