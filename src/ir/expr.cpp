#include "ir/expr.hpp"

#include <algorithm>
#include <vector>

#include "core/fail.hpp"
#include "ir/typing.hpp"

namespace kiln::detail::ir {
namespace {

bool is_integer(const Expr& value) {
  return !is_floating(value.is_literal() ? value.literal().dtype() : value.type());
}

/// Whether `value` is the literal `number` in integer arithmetic with `other`. Reals are left alone, since
/// NaN, the infinities and the signed zeros break the identities.
bool is_exactly(const Expr& value, int number, const Expr& other) {
  return value.is_literal() && is_integer(value) && is_integer(other) && value.literal().integer() == number;
}

bool are_integer_literals(const Expr& a, const Expr& b) {
  return a.is_literal() && b.is_literal() && is_integer(a) && is_integer(b);
}

}  // namespace

Expr Builder::typed(const Expr& value, DType type) {
  return value.is_literal() ? constant(to_word(value.literal(), type), type) : value;
}

Expr Builder::apply(Fn fn, std::span<const Expr> operands) {
  DType shared_type = DType::i64;
  for (int position = 0; position < std::ssize(operands); ++position) {
    if (!operands[position].is_literal() && !is_condition(fn, position))
      shared_type = operands[position].type();
  }
  std::vector<Expr> values;
  std::vector<DType> types;
  for (int position = 0; position < std::ssize(operands); ++position) {
    values.push_back(typed(operands[position], is_condition(fn, position) ? DType::boolean : shared_type));
    types.push_back(values.back().type());
  }
  const std::optional<DType> type = result_type(fn, types);
  if (!type)
    fail("kernel: {} does not take operands from {} to {}", info(fn).name, types.front(), types.back());
  return fn == Fn::copy ? values[0] : emit_apply(fn, values, *type);
}

Expr Builder::convert(const Expr& value, DType dtype) {
  const Expr source = typed(value, compute_type(dtype));
  return source.type() == dtype ? source : emit_convert(source, dtype);
}

Expr apply(Fn fn, std::initializer_list<Expr> operands) {
  const Expr* const value = std::ranges::find_if_not(operands, &Expr::is_literal);
  if (value == operands.end()) fail("kernel: {} needs an operand that is not a literal", info(fn).name);
  return value->builder().apply(fn, operands);
}

Expr operator+(const Expr& a, const Expr& b) {
  if (are_integer_literals(a, b)) return a.literal().integer() + b.literal().integer();
  if (is_exactly(a, 0, b)) return b;
  return is_exactly(b, 0, a) ? a : apply(Fn::add, {a, b});
}

Expr operator-(const Expr& a, const Expr& b) {
  if (are_integer_literals(a, b)) return a.literal().integer() - b.literal().integer();
  return is_exactly(b, 0, a) ? a : apply(Fn::sub, {a, b});
}

Expr operator*(const Expr& a, const Expr& b) {
  if (are_integer_literals(a, b)) return a.literal().integer() * b.literal().integer();
  if (is_exactly(a, 0, b) || is_exactly(b, 1, a)) return a;
  return is_exactly(b, 0, a) || is_exactly(a, 1, b) ? b : apply(Fn::mul, {a, b});
}

Expr operator/(const Expr& a, const Expr& b) {
  if (is_exactly(a, 0, b) || is_exactly(b, 1, a)) return a;
  return apply(is_integer(a) && is_integer(b) ? Fn::index_div : Fn::div, {a, b});
}

Expr operator%(const Expr& a, const Expr& b) { return is_exactly(b, 1, a) ? Expr(0) : a - a / b * b; }

}  // namespace kiln::detail::ir
