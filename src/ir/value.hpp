#pragma once

#include <initializer_list>
#include <span>
#include <type_traits>

#include "ir/word.hpp"
#include "kiln/core/scalar.hpp"
#include "kiln/ir/functions.hpp"

namespace kiln::detail::ir {

class Builder;

/// A value in a nest or a program under construction, or a literal that takes the type of the values it
/// meets.
class Value {
 public:
  Value() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  Value(T literal) : literal_(literal) {}
  Value(Builder& builder, int id, DType type) : builder_(&builder), id_(id), type_(type) {}

  static Value of(Scalar literal) {
    Value value;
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

/// What nests and programs share, so that arithmetic is written once for both.
class Builder {
 public:
  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  virtual ~Builder() = default;

  virtual Value constant(Word word, DType type) = 0;

  /// `value`, as a constant of `type` if it is a literal.
  Value typed(const Value& value, DType type);

  /// `fn` of operands of which at least one is not a literal.
  Value apply(Fn fn, std::span<const Value> operands);

  /// `value` converted to the storage type `dtype` and widened to its compute type.
  Value convert(const Value& value, DType dtype);

 private:
  virtual Value emit_apply(Fn fn, std::span<const Value> operands, DType type) = 0;
  virtual Value emit_convert(const Value& value, DType dtype) = 0;
};

Value apply(Fn fn, std::initializer_list<Value> operands);

// These fold the integer identities, which index arithmetic over unit and zero strides is full of.
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
/// Integer operands must not be negative.
Value operator/(const Value& a, const Value& b);
Value operator%(const Value& a, const Value& b);

inline Value operator==(const Value& a, const Value& b) { return apply(Fn::eq, {a, b}); }
inline Value operator<(const Value& a, const Value& b) { return apply(Fn::lt, {a, b}); }
inline Value operator>(const Value& a, const Value& b) { return apply(Fn::gt, {a, b}); }
inline Value operator>=(const Value& a, const Value& b) { return apply(Fn::ge, {a, b}); }
inline Value operator&(const Value& a, const Value& b) { return apply(Fn::bitwise_and, {a, b}); }
inline Value operator|(const Value& a, const Value& b) { return apply(Fn::bitwise_or, {a, b}); }
inline Value operator!(const Value& a) { return apply(Fn::logical_not, {a}); }
inline Value where(const Value& condition, const Value& a, const Value& b) {
  return apply(Fn::where, {condition, a, b});
}

}  // namespace kiln::detail::ir
