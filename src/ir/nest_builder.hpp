#pragma once

#include "ir/expr.hpp"
#include "ir/nest.hpp"

namespace kiln::detail::ir {

/// Builds a `Nest`, sharing common subexpressions. Each `input` or `argument` call declares a new operand.
class NestBuilder final : public Builder {
 public:
  Expr input(const Nest::Input& input);
  /// Declares `table` as an input, and reads its element at `index`.
  Expr gather(Nest::Input table, const Expr& index);
  Expr argument(DType type);
  Expr constant(Word word, DType type) override;
  Expr reduce(Fn fn, const Expr& value);
  void output(const Expr& value, DType dtype, bool per_row);
  /// Declares a table as an output, and adds `value` to its element at `index`.
  void scatter(const Expr& value, const Expr& index);

  /// Returns the interned nest, without dead values.
  NestRef finish() const;

 private:
  Expr emit_apply(Fn fn, std::span<const Expr> operands, DType type) override;
  Expr emit_convert(const Expr& value, DType dtype) override;
  Expr emit(const Nest::Instruction& instruction);

  Nest nest_;
};

}  // namespace kiln::detail::ir
