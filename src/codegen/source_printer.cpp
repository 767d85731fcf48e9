#include "codegen/source_printer.hpp"

#include <fmt/format.h>

#include <array>
#include <cctype>
#include <vector>

#include "ir/typing.hpp"

namespace kiln::detail {
namespace {

using Kind = ir::Statement::Kind;

std::string name_of(int value) { return fmt::format("v{}", value); }

std::vector<std::string> names_of(std::span<const int> values) {
  std::vector<std::string> names;
  for (const int value : values) names.push_back(name_of(value));
  return names;
}

/// A formula of the function table, with its operands and its type filled in.
std::string instantiate(std::string_view formula, std::span<const std::string> operands,
                        std::string_view type) {
  const auto in_word = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; };
  std::string text;
  for (std::size_t i = 0; i < formula.size(); ++i) {
    const char c = formula[i];
    const bool alone =
        (i == 0 || !in_word(formula[i - 1])) && (i + 1 == formula.size() || !in_word(formula[i + 1]));
    if (alone && c == 'T') {
      text += type;
    } else if (alone && c >= 'a' && c <= 'c') {
      text += operands[c - 'a'];
    } else {
      text += c;
    }
  }
  return text;
}

bool is_own(const ir::DeviceProgram::Buffer& buffer) {
  return buffer.kind == ir::DeviceProgram::Buffer::Kind::thread;
}

class Printer {
 public:
  Printer(const ir::DeviceProgram& program, const Dialect& dialect) : program_(program), dialect_(dialect) {}

  std::string print() {
    text_ = dialect_.opening(program_);
    if (!text_.ends_with('\n')) text_ += '\n';
    for (const ir::DeviceProgram::Buffer& buffer : program_.buffers) {
      if (is_own(buffer))
        line(fmt::format("{} {}[{}];", dialect_.type(buffer.dtype), buffer.name, buffer.size));
    }
    for (const ir::Statement& statement : program_.body) print(statement);
    return text_ + "}\n";
  }

 private:
  std::string_view type_of(int value) const { return dialect_.type(program_.values[value]); }

  void line(std::string_view text) { text_ += fmt::format("{:{}}{}\n", "", 2 * depth_, text); }

  void define(const ir::Statement& statement, std::string_view expression) {
    line(fmt::format("const {} {} = {};", type_of(statement.results[0]), name_of(statement.results[0]),
                     expression));
  }

  std::string_view formula_of(ir::Fn fn, DType type) const {
    return is_floating(type) ? dialect_.real_formula(fn) : dialect_.integer_formula(fn);
  }

  void print_access(const ir::Statement& access, std::span<const std::string> operands) {
    const ir::DeviceProgram::Buffer& buffer = program_.buffers[access.immediate];
    if (is_own(buffer)) {
      const std::string element = fmt::format("{}[{}]", buffer.name, operands[0]);
      return access.kind == Kind::load ? define(access, element)
                                       : line(fmt::format("{} = {};", element, operands[1]));
    }
    if (access.kind == Kind::store) return line(dialect_.store(buffer, operands[0], operands.subspan(1)));
    for (const int result : access.results) line(fmt::format("{} {};", type_of(result), name_of(result)));
    if (access.kind == Kind::load) return line(dialect_.load(buffer, operands[0], names_of(access.results)));

    const bool returns = !access.results.empty();
    const std::string old = returns ? name_of(access.results[0]) : "old";
    const std::string_view type = dialect_.type(buffer.dtype);
    const std::string updated = access.fn == ir::Fn::copy ? operands[1]
                                                          : instantiate(formula_of(access.fn, buffer.dtype),
                                                                        std::array{old, operands[1]}, type);
    line(fmt::format("{{ {}{} }}", returns ? "" : fmt::format("{} old; ", type),
                     dialect_.atomic({buffer, access.fn, operands[0], operands[1], old, updated, returns})));
  }

  void print_apply(const ir::Statement& statement) {
    const DType type = program_.values[statement.operands.back()];
    const std::string_view formula = formula_of(statement.fn, type);
    std::vector<std::string> operands = names_of(statement.operands);
    if (type != DType::boolean) return define(statement, instantiate(formula, operands, dialect_.type(type)));

    // Not every language has arithmetic on bools.
    const std::string_view integer = dialect_.type(DType::i32);
    for (int i = 0; i < std::ssize(operands); ++i) {
      if (!ir::is_condition(statement.fn, i)) operands[i] = fmt::format("{}({})", integer, operands[i]);
    }
    define(statement, fmt::format("{}({})", dialect_.type(type), instantiate(formula, operands, integer)));
  }

  void print_loop(const ir::Statement& loop) {
    for (std::size_t i = 1; i < loop.results.size(); ++i) {
      line(fmt::format("{} {} = {};", type_of(loop.results[i]), name_of(loop.results[i]),
                       name_of(loop.operands[i + 2])));
    }
    line(fmt::format("for ({0} {1} = {2}; {1} < {3}; {1} += {4}) {{", type_of(loop.results[0]),
                     name_of(loop.results[0]), name_of(loop.operands[0]), name_of(loop.operands[1]),
                     name_of(loop.operands[2])));
    ++depth_;
    for (const ir::Statement& statement : loop.body) print(statement);
    // Assign through temporaries, since a next value may itself be a carried value.
    for (std::size_t i = 0; i < loop.next.size(); ++i) {
      line(fmt::format("const {} next_{} = {};", type_of(loop.next[i]), name_of(loop.results[i + 1]),
                       name_of(loop.next[i])));
    }
    for (std::size_t i = 0; i < loop.next.size(); ++i)
      line(fmt::format("{0} = next_{0};", name_of(loop.results[i + 1])));
    --depth_;
    line("}");
  }

  void print(const ir::Statement& statement) {
    const std::vector<std::string> operands = names_of(statement.operands);
    switch (statement.kind) {
      case Kind::constant: return define(statement, dialect_.constant(statement.immediate, statement.dtype));
      case Kind::argument:
        return define(statement, dialect_.argument(program_.arguments[statement.immediate]));
      case Kind::workgroup: return define(statement, dialect_.workgroup_id());
      case Kind::local: return define(statement, dialect_.local_id());
      case Kind::apply: return print_apply(statement);
      case Kind::convert:
        return define(statement,
                      dialect_.convert(operands[0], program_.values[statement.operands[0]], statement.dtype));
      case Kind::load:
      case Kind::store:
      case Kind::atomic: return print_access(statement, operands);
      case Kind::branch:
        line(fmt::format("if ({}) {{", operands[0]));
        ++depth_;
        for (const ir::Statement& inner : statement.body) print(inner);
        --depth_;
        return line("}");
      case Kind::loop: return print_loop(statement);
      case Kind::barrier: return line(dialect_.barrier());
      case Kind::bits_of: return define(statement, fmt::format("f32_as_i32({})", operands[0]));
      case Kind::dot_bytes:
        return define(statement, fmt::format("dot_bytes({}, {}, {})", operands[0], operands[1], operands[2]));
      case Kind::shuffle_xor:
        return define(statement, dialect_.shuffle_xor(operands[0], statement.dtype,
                                                      static_cast<int>(statement.immediate)));
    }
  }

  const ir::DeviceProgram& program_;
  const Dialect& dialect_;
  std::string text_;
  int depth_ = 1;
};

}  // namespace

std::string print_source(const ir::DeviceProgram& program, const Dialect& dialect) {
  return Printer(program, dialect).print();
}

}  // namespace kiln::detail
