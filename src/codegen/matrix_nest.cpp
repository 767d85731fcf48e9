#include "codegen/matrix_nest.hpp"

#include <algorithm>

namespace kiln::detail {

using ir::Expr;
using ir::Exprs;
using Kind = ir::Nest::Instruction::Kind;

MatrixPoint::MatrixPoint(ir::ProgramBuilder& builder, const Exprs& numbers, const MatrixNest& nest,
                         const Place& place)
    : builder_(builder), numbers_(numbers), nest_(nest), place_(place), values_(nest.nest->body.size()) {}

void MatrixPoint::load_operands() {
  const std::vector<ir::Nest::Instruction>& body = nest_.nest->body;
  for (int number = 0; number < std::ssize(body); ++number) {
    if (body[number].kind == Kind::input && body[number].immediate >= first_operand()) value(number);
  }
}

void MatrixPoint::set_totals(const std::map<int, Expr>& totals) {
  for (const auto& [number, total] : totals) values_[number] = repeated(total);
}

void MatrixPoint::set_input(std::size_t input, const Exprs& elements) {
  const std::vector<ir::Nest::Instruction>& body = nest_.nest->body;
  for (std::size_t number = 0; number < body.size(); ++number) {
    if (body[number].kind == Kind::input && body[number].immediate == input) values_[number] = elements;
  }
}

const Exprs& MatrixPoint::value(int number) {
  if (values_[number].empty()) values_[number] = compute(nest_.nest->body[number]);
  return values_[number];
}

Exprs MatrixPoint::load(std::size_t input) {
  if (input < first_operand()) return repeated(given_[input]);
  const MatrixNest::Operand& operand = nest_.operands[input - first_operand()];
  const Expr start = place_.row * number(operand.row_stride);
  if (operand.width == 0) return repeated(builder_.load(operand.buffer, start));
  const Expr stride = operand.width > 1 ? 1 : number(operand.column_stride);
  const int width = std::min(operand.width, place_.width);
  Exprs elements;
  for (int first = 0; first < place_.width; first += width) {
    for (const Expr& element : builder_.load(operand.buffer, start + (place_.column + first) * stride, width))
      elements.push_back(element);
  }
  return elements;
}

Exprs MatrixPoint::compute(const ir::Nest::Instruction& instruction) {
  if (instruction.kind == Kind::input) return load(instruction.immediate);
  if (instruction.kind == Kind::argument) return repeated(number(nest_.arguments[instruction.immediate]));
  if (instruction.kind == Kind::constant)
    return repeated(builder_.constant(instruction.immediate, instruction.dtype));

  const auto element = [&](int e) {
    Exprs operands;
    for (const int operand : instruction.operands) {
      if (operand >= 0) operands.push_back(value(operand)[e]);
    }
    return instruction.kind == Kind::apply ? builder_.apply(instruction.fn, operands)
                                           : builder_.convert(operands[0], instruction.dtype);
  };
  const auto varies = [&](int operand) {
    return operand >= 0 && value(operand)[0].id() != value(operand).back().id();
  };
  Exprs elements = repeated(element(0));
  if (std::ranges::none_of(instruction.operands, varies)) return elements;
  for (int e = 1; e < place_.width; ++e) elements[e] = element(e);
  return elements;
}

}  // namespace kiln::detail
