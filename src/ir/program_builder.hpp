#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ir/device_program.hpp"
#include "ir/value.hpp"

namespace kiln::detail::ir {

using Values = std::vector<Value>;

/// Builds a `DeviceProgram` statement by statement; `Statement::Kind` says what each one does.
class ProgramBuilder final : public Builder {
 public:
  /// The position of a buffer in the program's list.
  enum class Buffer : std::size_t {};

  /// Takes the counter and the carried values, and returns the next carried values.
  using LoopBody = std::function<Values(const Value&, const Values&)>;

  ProgramBuilder(std::string name, int workgroup_size);

  Buffer buffer(DeviceProgram::Buffer buffer);
  Value argument(std::string name, DType type);
  Value constant(Word word, DType type) override;
  Value workgroup();
  Value local();

  Value load(Buffer buffer, const Value& position) { return load(buffer, position, 1)[0]; }
  Values load(Buffer buffer, const Value& position, int count);
  void store(Buffer buffer, const Value& position, const Values& values);

  /// Without `returns` there is no value, which lets a device add up several threads' first.
  Value atomic(Fn fn, Buffer buffer, const Value& position, const Value& value, bool returns = true);

  void branch(const Value& condition, const std::function<void()>& body);
  /// The counter has the type of `end`, or is an i32 if that is a literal.
  Values loop(const Value& begin, const Value& end, const Value& step, const Values& initial,
              const LoopBody& body);
  void barrier();
  Value shuffle_xor(const Value& value, int mask);

  /// The validated program.
  DeviceProgram finish();

 private:
  Value emit_apply(Fn fn, std::span<const Value> operands, DType type) override;
  Value emit_convert(const Value& value, DType dtype) override;

  Value declare(DType type);
  /// Appends a statement that has one result.
  Value emit(Statement statement, DType type);
  /// The statements that `body` appends.
  std::vector<Statement> collect(const std::function<void()>& body);

  DeviceProgram program_;
};

/// The coordinates of the `position`-th point of a row-major box. The first size is not needed.
Values unravel(Value position, std::span<const Value> sizes);

}  // namespace kiln::detail::ir
