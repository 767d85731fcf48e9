#pragma once

#include <utility>

#include "kernel/checked.hpp"
#include "kernel/writer.hpp"
#include "kiln/ir/builder.hpp"

namespace kiln::detail::kernel {

using kiln::ir::Program;
using kiln::ir::Value;

/// The friend through which the implementation reaches the internals of the public kernel classes.
struct Access {
  static Value value(Id id) { return {Writer::current().serial(), id}; }
  static kiln::ir::Builder builder(const Writer& writer) { return kiln::ir::Builder(writer.serial()); }
  static Program program(CheckedRef checked) { return Program(std::move(checked)); }
  static const Checked& checked(const Program& program) { return *program.checked_; }

  /// Declares an output that starts as a copy of `input`. `ir::grad` does not take such a program.
  static kiln::ir::Output copy_of(const kiln::ir::Input& input, std::string name);

  static bool is_number(const Value& value) { return value.writer_ == 0; }
  /// The node of `value`, converted to `dtype`.
  static Id node(const Value& value, DType dtype);
  static Id node(const Value& value) { return node(value, value.dtype()); }
};

}  // namespace kiln::detail::kernel
