#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ir/device_program.hpp"

namespace kiln::detail {

/// The syntax that differs between C-like kernel languages. Each `DType` is a compute type unless stated.
class Dialect {
 public:
  virtual ~Dialect() = default;

  virtual std::string_view type(DType dtype) const = 0;

  /// An expression of exactly this value, NaN and the infinities included.
  virtual std::string constant(ir::Word word, DType dtype) const = 0;

  /// All that precedes the first statement: helper functions, the entry point with its opening brace, and
  /// workgroup memory. It declares the arguments, and the buffers that are not a thread's own.
  virtual std::string opening(const ir::DeviceProgram& program) const = 0;

  virtual std::string argument(const ir::DeviceProgram::Argument& argument) const { return argument.name; }

  /// A function's formula for floating types, in the notation of kiln/ir/functions.inc.
  virtual std::string_view real_formula(ir::Fn fn) const { return ir::info(fn).real_formula; }

  virtual std::string_view integer_formula(ir::Fn fn) const { return ir::info(fn).integer_formula; }

  /// Expressions of type i32.
  virtual std::string_view workgroup_id() const = 0;
  virtual std::string_view local_id() const = 0;

  /// An expression for `value` converted to the storage type `to` and widened again.
  virtual std::string convert(std::string_view value, DType from, DType to) const = 0;

  /// Statements that assign consecutive elements to the declared variables `targets`, and the reverse.
  virtual std::string load(const ir::DeviceProgram::Buffer& buffer, std::string_view position,
                           std::span<const std::string> targets) const = 0;
  virtual std::string store(const ir::DeviceProgram::Buffer& buffer, std::string_view position,
                            std::span<const std::string> values) const = 0;

  struct Atomic {
    const ir::DeviceProgram::Buffer& buffer;
    ir::Fn fn;
    std::string position;
    std::string value;
    /// A declared variable for the old element, and an expression in that variable for the new element.
    std::string old;
    std::string updated;
    /// Whether the program reads `old` afterwards.
    bool returns;
  };
  /// `atomic` and `barrier` return statements, and `shuffle_xor` returns an expression.
  virtual std::string atomic(const Atomic& atomic) const = 0;

  virtual std::string_view barrier() const = 0;

  virtual std::string shuffle_xor(std::string_view value, DType dtype, int mask) const = 0;
};

/// The program as a translation unit of the dialect's language, in which `f32_as_i32` and `dot_bytes` must
/// exist. Values are named `v0`, `v1` and so on.
std::string print_source(const ir::DeviceProgram& program, const Dialect& dialect);

}  // namespace kiln::detail
