#pragma once

#include "ir/nest.hpp"
#include "ir/value.hpp"

namespace kiln::detail::ir {

/// Builds a `Nest`, computing equal expressions once. Each call of `input` and `argument` declares a new one.
class NestBuilder final : public Builder {
 public:
  Value input(const Nest::Input& input);
  Value argument(DType type);
  Value constant(Word word, DType type) override;
  Value reduce(Fn fn, const Value& value);
  void output(const Value& value, DType dtype, bool per_row);

  /// The nest, without the values that no output needs.
  NestRef finish() const;

 private:
  Value emit_apply(Fn fn, std::span<const Value> operands, DType type) override;
  Value emit_convert(const Value& value, DType dtype) override;
  Value emit(const Nest::Instruction& instruction);

  Nest nest_;
};

}  // namespace kiln::detail::ir
