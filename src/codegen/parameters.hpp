#pragma once

#include <cstdint>
#include <vector>

#include "codegen/schedule.hpp"
#include "ir/program_builder.hpp"

namespace kiln::detail {

/// The parameters of one launch. Its program declares them from the same list, so the two cannot disagree.
class ParameterList {
 public:
  /// Positions in the list, which mean the same in every launch of one program.
  using Buffer = ir::ProgramBuilder::Buffer;
  enum class Number : std::size_t {};

  /// The names must be string literals.
  Buffer input(const char* name, DType dtype, kiln::ir::Binding memory) {
    return add({name, dtype, false}, memory);
  }
  Buffer output(const char* name, DType dtype, kiln::ir::Binding memory) {
    return add({name, dtype, true}, memory);
  }
  Number number(const char* name, ir::Word word, DType type);
  /// An i32.
  Number number(const char* name, std::int64_t value) {
    return number(name, ir::to_word(value, DType::i32), DType::i32);
  }

  /// Declares all parameters in a program that has no buffers yet, and returns the value of each number.
  ir::Exprs declare(ir::ProgramBuilder& builder) const;

  bool is_output(std::size_t buffer) const { return buffers_[buffer].is_output; }
  DType type_of(std::size_t number) const { return numbers_[number].dtype; }
  const KernelParameters& values() const { return values_; }
  /// Whatever else the program depends on must be added to this, which has the parameters' types.
  std::vector<std::int64_t> key;

 private:
  struct Declaration {
    const char* name;
    DType dtype;
    bool is_output;
  };

  Buffer add(const Declaration& declaration, kiln::ir::Binding memory);

  SmallVector<Declaration, 16> buffers_;
  SmallVector<Declaration, 32> numbers_;
  KernelParameters values_;
};

}  // namespace kiln::detail
