#include "codegen/parameters.hpp"

#include <fmt/format.h>

namespace kiln::detail {

ParameterList::Buffer ParameterList::add(const Declaration& declaration, kiln::ir::Binding memory) {
  key.push_back(static_cast<std::int64_t>(declaration.dtype));
  buffers_.push_back(declaration);
  values_.buffers.push_back(memory);
  return Buffer{buffers_.size() - 1};
}

ParameterList::Number ParameterList::number(const char* name, ir::Word word, DType type) {
  numbers_.push_back({name, type, false});
  values_.arguments.push_back(word);
  return Number{numbers_.size() - 1};
}

ir::Exprs ParameterList::declare(ir::ProgramBuilder& builder) const {
  using Kind = ir::DeviceProgram::Buffer::Kind;
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    const auto [name, dtype, is_output] = buffers_[i];
    builder.buffer({fmt::format("{}{}", name, i), dtype, is_output ? Kind::output : Kind::input});
  }
  ir::Exprs numbers;
  for (const Declaration& number : numbers_)
    numbers.push_back(builder.argument(fmt::format("{}{}", number.name, numbers.size()), number.dtype));
  return numbers;
}

}  // namespace kiln::detail
