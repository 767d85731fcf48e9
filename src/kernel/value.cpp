#include <algorithm>
#include <utility>

#include "ir/typing.hpp"
#include "kernel/access.hpp"
#include "kernel/print.hpp"
#include "kiln/ir/math.hpp"

namespace kiln {
namespace detail::kernel {
namespace {

/// Whether `fn` of bools is meant as logic. Otherwise they count as 0 and 1.
bool is_logical(Fn fn) {
  return fn == Fn::where || fn == Fn::eq || fn == Fn::ne || fn == Fn::bitwise_and || fn == Fn::bitwise_or ||
         fn == Fn::bitwise_xor;
}

Value truth(const Value& value) { return kiln::ir::cast(value, DType::boolean); }

Value shift(Fn fn, const Value& a, const Value& count) {
  // As in C++, a wide count does not widen the result.
  if (a.dtype() != DType::i32 || count.dtype() != DType::i64) return kernel::apply(fn, {a, count});
  return kernel::apply(fn, {a, kiln::ir::cast(clamp(count, -1, 32), DType::i32)});
}

}  // namespace

Id Access::node(const Value& value, DType dtype) {
  Writer& writer = Writer::current(value.writer_);
  if (!is_number(value)) return writer.convert(value.node_, dtype);
  return writer.convert(writer.constant(value.number_, dtype == compute_type(dtype) ? dtype : value.dtype()),
                        dtype);
}

Value apply(Fn fn, std::initializer_list<Value> operands) {
  Writer& writer = Writer::current();
  const std::span values = std::span(operands).subspan(ir::is_condition(fn, 0) ? 1 : 0);
  DType type = is_logical(fn) ? DType::boolean : DType::i32;
  for (const Value& value : values) type = promote_types(type, value.dtype());
  if (!ir::takes(fn, type) && is_floating(type)) {
    const Value& real = *std::ranges::find(values, type, &Value::dtype);
    writer.refuse("{} takes integers, but {} is {}; use ir::cast", ir::info(fn).name,
                  quote(writer.definition(), Access::node(real)), type);
  }
  if (!ir::takes(fn, type)) type = DType::f32;

  std::vector<Id> nodes;
  for (const Value& operand : operands)
    nodes.push_back(
        Access::node(operand, ir::is_condition(fn, static_cast<int>(nodes.size())) ? DType::boolean : type));
  return Access::value(writer.apply(fn, std::move(nodes)));
}

}  // namespace detail::kernel

namespace ir {

using detail::kernel::Access;

DType Value::dtype() const {
  if (writer_ != 0) return detail::kernel::Writer::current(writer_)[node_].type;
  if (number_.dtype() == DType::i64)
    return std::in_range<std::int32_t>(number_.integer()) ? DType::i32 : DType::i64;
  return number_.dtype() == DType::f64 ? DType::f32 : DType::boolean;
}

Value operator-(const Value& a) { return detail::kernel::apply(Fn::neg, {a}); }
Value operator+(const Value& a, const Value& b) { return detail::kernel::apply(Fn::add, {a, b}); }
Value operator-(const Value& a, const Value& b) { return detail::kernel::apply(Fn::sub, {a, b}); }
Value operator*(const Value& a, const Value& b) { return detail::kernel::apply(Fn::mul, {a, b}); }
Value operator/(const Value& a, const Value& b) {
  return detail::kernel::apply(is_floating(a.dtype()) || is_floating(b.dtype()) ? Fn::div : Fn::trunc_divide,
                               {a, b});
}
Value operator%(const Value& a, const Value& b) { return detail::kernel::apply(Fn::fmod, {a, b}); }

Value operator==(const Value& a, const Value& b) { return detail::kernel::apply(Fn::eq, {a, b}); }
Value operator!=(const Value& a, const Value& b) { return detail::kernel::apply(Fn::ne, {a, b}); }
Value operator<(const Value& a, const Value& b) { return detail::kernel::apply(Fn::lt, {a, b}); }
Value operator<=(const Value& a, const Value& b) { return detail::kernel::apply(Fn::le, {a, b}); }
Value operator>(const Value& a, const Value& b) { return detail::kernel::apply(Fn::gt, {a, b}); }
Value operator>=(const Value& a, const Value& b) { return detail::kernel::apply(Fn::ge, {a, b}); }

Value operator!(const Value& a) {
  return Access::value(detail::kernel::Writer::current().apply(Fn::logical_not, {Access::node(a)}));
}
Value operator&&(const Value& a, const Value& b) {
  return detail::kernel::truth(a) & detail::kernel::truth(b);
}
Value operator||(const Value& a, const Value& b) {
  return detail::kernel::truth(a) | detail::kernel::truth(b);
}

Value operator~(const Value& a) { return a.dtype() == DType::boolean ? !a : a ^ -1; }
Value operator&(const Value& a, const Value& b) { return detail::kernel::apply(Fn::bitwise_and, {a, b}); }
Value operator|(const Value& a, const Value& b) { return detail::kernel::apply(Fn::bitwise_or, {a, b}); }
Value operator^(const Value& a, const Value& b) { return detail::kernel::apply(Fn::bitwise_xor, {a, b}); }
Value operator<<(const Value& a, const Value& b) { return detail::kernel::shift(Fn::shift_left, a, b); }
Value operator>>(const Value& a, const Value& b) { return detail::kernel::shift(Fn::shift_right, a, b); }

Value select(const Value& condition, const Value& a, const Value& b) {
  return detail::kernel::apply(Fn::where, {condition, a, b});
}

Value cast(const Value& a, DType dtype) { return Access::value(Access::node(a, dtype)); }

Value detach(const Value& a) {
  return Access::value(detail::kernel::Writer::current().add(
      {.kind = detail::kernel::Node::Kind::detach, .type = a.dtype(), .operands = {Access::node(a)}}));
}

}  // namespace ir
}  // namespace kiln
