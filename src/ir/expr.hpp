#pragma once

#include <initializer_list>
#include <span>
#include <type_traits>

#include "ir/word.hpp"
#include "kiln/core/scalar.hpp"
#include "kiln/ir/functions.hpp"

namespace kiln::detail::ir {

class Builder;

/// A value in a nest or a program under construction, or a literal that takes the other operands' type.
class Expr {
 public:
  Expr() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  Expr(T literal) : literal_(literal) {}
  Expr(Builder& builder, int id, DType type) : builder_(&builder), id_(id), type_(type) {}

  static Expr of(Scalar literal) {
    Expr value;
    value.literal_ = literal;
    return value;
  }

  bool is_literal() const { return builder_ == nullptr; }
  Scalar literal() const { return literal_; }
  Builder& builder() const { return *builder_; }
  int id() const { return id_; }
  DType type() const { return type_; }

 private:
  Builder* builder_ = nullptr;
  int id_ = -1;
  DType type_ = DType::i64;
  Scalar literal_;
};

/// The common base of the nest and program builders, so that arithmetic is written once for both.
class Builder {
 public:
  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  virtual ~Builder() = default;

  virtual Expr constant(Word word, DType type) = 0;

  /// `value`, as a constant of `type` if it is a literal.
  Expr typed(const Expr& value, DType type);

  /// `fn` of operands of which at least one is not a literal.
  Expr apply(Fn fn, std::span<const Expr> operands);

  /// `value` converted to the storage type `dtype` and widened to its compute type.
  Expr convert(const Expr& value, DType dtype);

 private:
  virtual Expr emit_apply(Fn fn, std::span<const Expr> operands, DType type) = 0;
  virtual Expr emit_convert(const Expr& value, DType dtype) = 0;
};

Expr apply(Fn fn, std::initializer_list<Expr> operands);

// The operators fold integer identities (x + 0, x * 1, x * 0), which are common in index arithmetic.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
/// Integer operands must not be negative.
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);

inline Expr operator==(const Expr& a, const Expr& b) { return apply(Fn::eq, {a, b}); }
inline Expr operator<(const Expr& a, const Expr& b) { return apply(Fn::lt, {a, b}); }
inline Expr operator>(const Expr& a, const Expr& b) { return apply(Fn::gt, {a, b}); }
inline Expr operator>=(const Expr& a, const Expr& b) { return apply(Fn::ge, {a, b}); }
inline Expr operator&(const Expr& a, const Expr& b) { return apply(Fn::bitwise_and, {a, b}); }
inline Expr operator|(const Expr& a, const Expr& b) { return apply(Fn::bitwise_or, {a, b}); }
inline Expr operator!(const Expr& a) { return apply(Fn::logical_not, {a}); }
inline Expr where(const Expr& condition, const Expr& a, const Expr& b) {
  return apply(Fn::where, {condition, a, b});
}

}  // namespace kiln::detail::ir
