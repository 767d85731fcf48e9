#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ir/device_program.hpp"
#include "ir/expr.hpp"

namespace kiln::detail::ir {

using Exprs = std::vector<Expr>;

/// Builds a `DeviceProgram` statement by statement; `Statement::Kind` says what each one does.
class ProgramBuilder final : public Builder {
 public:
  /// The position of a buffer in the program's list.
  enum class Buffer : std::size_t {};

  /// Takes the counter and the carried values, and returns the next carried values.
  using LoopBody = std::function<Exprs(const Expr&, const Exprs&)>;

  ProgramBuilder(std::string name, int workgroup_size);

  Buffer buffer(DeviceProgram::Buffer buffer);
  Expr argument(std::string name, DType type);
  Expr constant(Word word, DType type) override;
  Expr workgroup();
  Expr local();

  Expr load(Buffer buffer, const Expr& position) { return load(buffer, position, 1)[0]; }
  Exprs load(Buffer buffer, const Expr& position, int count);
  void store(Buffer buffer, const Expr& position, const Exprs& values);

  /// Without `returns` there is no result, which lets a device combine several threads' updates into one.
  Expr atomic(Fn fn, Buffer buffer, const Expr& position, const Expr& value, bool returns = true);

  void branch(const Expr& condition, const std::function<void()>& body);
  /// The counter has the type of `end`, or is an i32 if `end` is a literal.
  Exprs loop(const Expr& begin, const Expr& end, const Expr& step, const Exprs& initial,
             const LoopBody& body);
  void barrier();
  Expr shuffle_xor(const Expr& value, int mask);
  Expr bits_of(const Expr& real);
  Expr dot_bytes(const Expr& unsigned_bytes, const Expr& signed_bytes, const Expr& addend);
  /// Sets `DeviceProgram::batches_loads`.
  void batch_loads() { program_.batches_loads = true; }

  DeviceProgram finish();

 private:
  Expr emit_apply(Fn fn, std::span<const Expr> operands, DType type) override;
  Expr emit_convert(const Expr& value, DType dtype) override;

  Expr declare(DType type);
  Expr emit(Statement statement, DType type);
  /// Calls `body`, and returns the statements that it emits as a separate block.
  std::vector<Statement> collect(const std::function<void()>& body);

  DeviceProgram program_;
};

/// The coordinates of the `position`-th point of a row-major box. The first size is not needed.
Exprs unravel(Expr position, std::span<const Expr> sizes);

}  // namespace kiln::detail::ir
