#include "ir/program_builder.hpp"

#include <utility>

namespace kiln::detail::ir {

using Kind = Statement::Kind;

ProgramBuilder::ProgramBuilder(std::string name, int workgroup_size) {
  program_.name = std::move(name);
  program_.workgroup_size = workgroup_size;
}

ProgramBuilder::Buffer ProgramBuilder::buffer(DeviceProgram::Buffer buffer) {
  program_.buffers.push_back(std::move(buffer));
  return Buffer{program_.buffers.size() - 1};
}

Expr ProgramBuilder::argument(std::string name, DType type) {
  program_.arguments.push_back({std::move(name), type});
  return emit({.kind = Kind::argument, .dtype = type, .immediate = program_.arguments.size() - 1}, type);
}

Expr ProgramBuilder::constant(Word word, DType type) {
  return emit({.kind = Kind::constant, .dtype = type, .immediate = word}, type);
}

Expr ProgramBuilder::workgroup() { return emit({.kind = Kind::workgroup, .dtype = DType::i32}, DType::i32); }

Expr ProgramBuilder::local() { return emit({.kind = Kind::local, .dtype = DType::i32}, DType::i32); }

Exprs ProgramBuilder::load(Buffer buffer, const Expr& position, int count) {
  const auto index = static_cast<std::size_t>(buffer);
  const DType type = compute_type(program_.buffers[index].dtype);
  Statement statement{
      .kind = Kind::load, .dtype = type, .immediate = index, .operands = {typed(position, DType::i32).id()}};
  Exprs elements;
  for (int i = 0; i < count; ++i) statement.results.push_back(elements.emplace_back(declare(type)).id());
  program_.body.push_back(std::move(statement));
  return elements;
}

void ProgramBuilder::store(Buffer buffer, const Expr& position, const Exprs& values) {
  const auto index = static_cast<std::size_t>(buffer);
  const DType type = compute_type(program_.buffers[index].dtype);
  Statement statement{
      .kind = Kind::store, .dtype = type, .immediate = index, .operands = {typed(position, DType::i32).id()}};
  for (const Expr& value : values) statement.operands.push_back(typed(value, type).id());
  program_.body.push_back(std::move(statement));
}

Expr ProgramBuilder::atomic(Fn fn, Buffer buffer, const Expr& position, const Expr& value, bool returns) {
  const auto index = static_cast<std::size_t>(buffer);
  const DType type = program_.buffers[index].dtype;
  Statement statement{.kind = Kind::atomic,
                      .fn = fn,
                      .dtype = type,
                      .immediate = index,
                      .operands = {typed(position, DType::i32).id(), typed(value, type).id()}};
  if (returns) return emit(std::move(statement), type);
  program_.body.push_back(std::move(statement));
  return {};
}

void ProgramBuilder::branch(const Expr& condition, const std::function<void()>& body) {
  Statement statement{.kind = Kind::branch, .operands = {typed(condition, DType::boolean).id()}};
  statement.body = collect(body);
  program_.body.push_back(std::move(statement));
}

Exprs ProgramBuilder::loop(const Expr& begin, const Expr& end, const Expr& step, const Exprs& initial,
                           const LoopBody& body) {
  const DType type = end.is_literal() ? DType::i32 : end.type();
  const Expr counter = declare(type);
  Statement statement{.kind = Kind::loop,
                      .dtype = type,
                      .operands = {typed(begin, type).id(), typed(end, type).id(), typed(step, type).id()},
                      .results = {counter.id()}};
  Exprs carried;
  for (const Expr& value : initial) {
    statement.operands.push_back(value.id());
    statement.results.push_back(carried.emplace_back(declare(value.type())).id());
  }
  statement.body = collect([&] {
    for (const Expr& value : body(counter, carried)) statement.next.push_back(value.id());
  });
  program_.body.push_back(std::move(statement));
  return carried;
}

void ProgramBuilder::barrier() { program_.body.push_back({.kind = Kind::barrier}); }

Expr ProgramBuilder::shuffle_xor(const Expr& value, int mask) {
  return emit({.kind = Kind::shuffle_xor,
               .dtype = value.type(),
               .immediate = static_cast<Word>(mask),
               .operands = {value.id()}},
              value.type());
}

Expr ProgramBuilder::bits_of(const Expr& real) {
  return emit({.kind = Kind::bits_of, .dtype = DType::i32, .operands = {real.id()}}, DType::i32);
}

Expr ProgramBuilder::dot_bytes(const Expr& unsigned_bytes, const Expr& signed_bytes, const Expr& addend) {
  return emit({.kind = Kind::dot_bytes,
               .dtype = DType::i32,
               .operands = {unsigned_bytes.id(), signed_bytes.id(), typed(addend, DType::i32).id()}},
              DType::i32);
}

DeviceProgram ProgramBuilder::finish() {
  validate(program_);
  return std::move(program_);
}

Expr ProgramBuilder::emit_apply(Fn fn, std::span<const Expr> operands, DType type) {
  Statement statement{.kind = Kind::apply, .fn = fn, .dtype = type};
  for (const Expr& operand : operands) statement.operands.push_back(operand.id());
  return emit(std::move(statement), type);
}

Expr ProgramBuilder::emit_convert(const Expr& value, DType dtype) {
  return emit({.kind = Kind::convert, .dtype = dtype, .operands = {value.id()}}, compute_type(dtype));
}

Expr ProgramBuilder::declare(DType type) {
  program_.values.push_back(type);
  return {*this, static_cast<int>(program_.values.size()) - 1, type};
}

Expr ProgramBuilder::emit(Statement statement, DType type) {
  const Expr result = declare(type);
  statement.results = {result.id()};
  program_.body.push_back(std::move(statement));
  return result;
}

std::vector<Statement> ProgramBuilder::collect(const std::function<void()>& body) {
  std::vector<Statement> outer = std::exchange(program_.body, {});
  body();
  return std::exchange(program_.body, std::move(outer));
}

Exprs unravel(Expr position, std::span<const Expr> sizes) {
  Exprs coordinates(sizes.size());
  for (std::size_t axis = sizes.size(); axis-- > 1;) {
    const Expr outer = position / sizes[axis];
    coordinates[axis] = position - outer * sizes[axis];
    position = outer;
  }
  if (!sizes.empty()) coordinates[0] = position;
  return coordinates;
}

}  // namespace kiln::detail::ir
