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

Value ProgramBuilder::argument(std::string name, DType type) {
  program_.arguments.push_back({std::move(name), type});
  return emit({.kind = Kind::argument, .dtype = type, .immediate = program_.arguments.size() - 1}, type);
}

Value ProgramBuilder::constant(Word word, DType type) {
  return emit({.kind = Kind::constant, .dtype = type, .immediate = word}, type);
}

Value ProgramBuilder::workgroup() { return emit({.kind = Kind::workgroup, .dtype = DType::i32}, DType::i32); }

Value ProgramBuilder::local() { return emit({.kind = Kind::local, .dtype = DType::i32}, DType::i32); }

Values ProgramBuilder::load(Buffer buffer, const Value& position, int count) {
  const auto index = static_cast<std::size_t>(buffer);
  const DType type = compute_type(program_.buffers[index].dtype);
  Statement statement{
      .kind = Kind::load, .dtype = type, .immediate = index, .operands = {typed(position, DType::i32).id()}};
  Values elements;
  for (int i = 0; i < count; ++i) statement.results.push_back(elements.emplace_back(declare(type)).id());
  program_.body.push_back(std::move(statement));
  return elements;
}

void ProgramBuilder::store(Buffer buffer, const Value& position, const Values& values) {
  const auto index = static_cast<std::size_t>(buffer);
  const DType type = compute_type(program_.buffers[index].dtype);
  Statement statement{
      .kind = Kind::store, .dtype = type, .immediate = index, .operands = {typed(position, DType::i32).id()}};
  for (const Value& value : values) statement.operands.push_back(typed(value, type).id());
  program_.body.push_back(std::move(statement));
}

Value ProgramBuilder::atomic(Fn fn, Buffer buffer, const Value& position, const Value& value, bool returns) {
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

void ProgramBuilder::branch(const Value& condition, const std::function<void()>& body) {
  Statement statement{.kind = Kind::branch, .operands = {typed(condition, DType::boolean).id()}};
  statement.body = collect(body);
  program_.body.push_back(std::move(statement));
}

Values ProgramBuilder::loop(const Value& begin, const Value& end, const Value& step, const Values& initial,
                            const LoopBody& body) {
  const DType type = end.is_literal() ? DType::i32 : end.type();
  const Value counter = declare(type);
  Statement statement{.kind = Kind::loop,
                      .dtype = type,
                      .operands = {typed(begin, type).id(), typed(end, type).id(), typed(step, type).id()},
                      .results = {counter.id()}};
  Values carried;
  for (const Value& value : initial) {
    statement.operands.push_back(value.id());
    statement.results.push_back(carried.emplace_back(declare(value.type())).id());
  }
  statement.body = collect([&] {
    for (const Value& value : body(counter, carried)) statement.next.push_back(value.id());
  });
  program_.body.push_back(std::move(statement));
  return carried;
}

void ProgramBuilder::barrier() { program_.body.push_back({.kind = Kind::barrier}); }

Value ProgramBuilder::shuffle_xor(const Value& value, int mask) {
  return emit({.kind = Kind::shuffle_xor,
               .dtype = value.type(),
               .immediate = static_cast<Word>(mask),
               .operands = {value.id()}},
              value.type());
}

DeviceProgram ProgramBuilder::finish() {
  validate(program_);
  return std::move(program_);
}

Value ProgramBuilder::emit_apply(Fn fn, std::span<const Value> operands, DType type) {
  Statement statement{.kind = Kind::apply, .fn = fn, .dtype = type};
  for (const Value& operand : operands) statement.operands.push_back(operand.id());
  return emit(std::move(statement), type);
}

Value ProgramBuilder::emit_convert(const Value& value, DType dtype) {
  return emit({.kind = Kind::convert, .dtype = dtype, .operands = {value.id()}}, compute_type(dtype));
}

Value ProgramBuilder::declare(DType type) {
  program_.values.push_back(type);
  return {*this, static_cast<int>(program_.values.size()) - 1, type};
}

Value ProgramBuilder::emit(Statement statement, DType type) {
  const Value result = declare(type);
  statement.results = {result.id()};
  program_.body.push_back(std::move(statement));
  return result;
}

std::vector<Statement> ProgramBuilder::collect(const std::function<void()>& body) {
  std::vector<Statement> outer = std::exchange(program_.body, {});
  body();
  return std::exchange(program_.body, std::move(outer));
}

Values unravel(Value position, std::span<const Value> sizes) {
  Values coordinates(sizes.size());
  for (std::size_t axis = sizes.size(); axis-- > 1;) {
    const Value outer = position / sizes[axis];
    coordinates[axis] = position - outer * sizes[axis];
    position = outer;
  }
  if (!sizes.empty()) coordinates[0] = position;
  return coordinates;
}

}  // namespace kiln::detail::ir
