#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/core/scalar.hpp"
#include "kiln/ir/program.hpp"

namespace kiln::ir {

/// An immutable per-thread value: a bool, an i32, an i64, an f32 or an f64. It is visible to the end of the
/// loop or branch that computed it. For a mutable value, use `Builder::var`.
class Value {
 public:
  /// A literal takes the type of the other operands. On its own it is a bool, an f32, or an i32 if it fits
  /// and else an i64.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Value(Number number) : number_(number) {}
  Value(const Value&) = default;
  Value& operator=(const Value&) = delete;
  ~Value() = default;

  DType dtype() const;

 private:
  friend struct detail::kernel::Access;
  Value(std::uint64_t writer, int node) : writer_(writer), node_(node) {}

  /// The serial number of the kernel's `Writer`, or 0 for a literal.
  std::uint64_t writer_ = 0;
  int node_ = 0;
  Scalar number_;
};

// The operators work as in C++, except that integers wrap, integer division by zero gives zero, and `&&` and
// `||` evaluate both sides. Mixed types are promoted in the order bool, i32, i64, f32, f64.
Value operator-(const Value& a);
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator%(const Value& a, const Value& b);

Value operator==(const Value& a, const Value& b);
Value operator!=(const Value& a, const Value& b);
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator>(const Value& a, const Value& b);
Value operator>=(const Value& a, const Value& b);

Value operator!(const Value& a);
Value operator&&(const Value& a, const Value& b);
Value operator||(const Value& a, const Value& b);

Value operator~(const Value& a);
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);
Value operator^(const Value& a, const Value& b);
Value operator<<(const Value& a, const Value& b);
Value operator>>(const Value& a, const Value& b);

/// `a` where `condition` holds and else `b`. Both are computed.
Value select(const Value& condition, const Value& a, const Value& b);

/// `a` converted to `dtype` as `Tensor::to` does. A half type or a narrow integer is then held as f32 or i32.
Value cast(const Value& a, DType dtype);

/// `a` without a gradient.
Value detach(const Value& a);

}  // namespace kiln::ir
