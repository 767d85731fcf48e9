#include <algorithm>
#include <bit>
#include <string_view>

#include "core/fail.hpp"
#include "ir/device_program.hpp"
#include "ir/typing.hpp"

namespace kiln::detail::ir {
namespace {

using Kind = Statement::Kind;
using Types = std::vector<DType>;

bool is_position(DType type) { return type == DType::i32 || type == DType::i64; }

class Validator {
 public:
  explicit Validator(const DeviceProgram& program) : program_(program), visible_(program.values.size()) {}

  /// Checks a block, and returns the types of `yielded` as seen from its end.
  Types check_block(const std::vector<Statement>& block, const std::vector<int>& yielded) {
    const std::vector<bool> outside = visible_;
    for (const Statement& statement : block) check(statement);
    Types types = types_of(yielded);
    visible_ = outside;
    return types;
  }

 private:
  void require(bool holds, std::string_view problem) const {
    if (!holds) fail("kernel {}: {}", program_.name, problem);
  }

  Types types_of(const std::vector<int>& values) const {
    Types types;
    for (const int value : values) {
      if (value < 0 || value >= std::ssize(visible_) || !visible_[value]) {
        fail("kernel {}: v{} is used outside the block that defines it", program_.name, value);
      }
      types.push_back(program_.values[value]);
    }
    return types;
  }

  void check_access(const Statement& statement, DType position, std::span<const DType> elements) const {
    require(statement.immediate < program_.buffers.size(), "an access names no buffer");
    const DeviceProgram::Buffer& buffer = program_.buffers[statement.immediate];
    if (statement.kind != Kind::load && buffer.kind == DeviceProgram::Buffer::Kind::input) {
      fail("kernel {}: the input {} is written", program_.name, buffer.name);
    }
    require(is_position(position), "a position must be i32 or i64");
    require(std::has_single_bit(elements.size()), "an access must take a power of two of elements");
    if (std::ranges::count(elements, compute_type(buffer.dtype)) != std::ssize(elements)) {
      fail("kernel {}: the elements of {} are accessed as {}, not {}", program_.name, buffer.name,
           elements[0], compute_type(buffer.dtype));
    }
  }

  void check_loop(const Statement& loop, const Types& operands, const Types& results) {
    require(!results.empty() && is_position(results[0]), "a loop's counter must be i32 or i64");
    Types expected(2, results[0]);
    expected.insert(expected.end(), results.begin(), results.end());
    require(operands == expected,
            "a loop's bounds and initial values must match its counter and carried values");
    require(check_block(loop.body, loop.next) == Types(results.begin() + 1, results.end()),
            "a loop's next values must match its carried values");
    visible_[loop.results[0]] = false;
  }

  void check(const Statement& statement) {
    const Types operands = types_of(statement.operands);
    for (const int result : statement.results) {
      require(result >= 0 && result < std::ssize(visible_) && !visible_[result],
              "a value must be defined once");
      visible_[result] = true;
    }
    const Types results = types_of(statement.results);

    switch (statement.kind) {
      case Kind::constant: return require(results == Types{statement.dtype}, "a constant has the wrong type");
      case Kind::argument:
        return require(statement.immediate < program_.arguments.size() &&
                           results == Types{program_.arguments[statement.immediate].dtype},
                       "an argument is read as the wrong type");
      case Kind::workgroup:
      case Kind::local: return require(results == Types{DType::i32}, "thread numbers are i32");
      case Kind::apply:
        return require(results.size() == 1 && result_type(statement.fn, operands) == results[0],
                       "a function is applied to the wrong types");
      case Kind::convert:
        return require(operands.size() == 1 && results == Types{compute_type(statement.dtype)},
                       "a conversion has the wrong type");
      case Kind::load:
        require(operands.size() == 1, "a load takes one position");
        return check_access(statement, operands[0], results);
      case Kind::store:
        require(!operands.empty(), "a store takes a position");
        return check_access(statement, operands[0], std::span(operands).subspan(1));
      case Kind::atomic:
        require(operands.size() == 2 && (results.empty() || results == Types{operands[1]}),
                "an atomic takes a position and a value, and may return the old one");
        check_access(statement, operands[0], std::span(operands).subspan(1));
        return require(size_of(program_.buffers[statement.immediate].dtype) >= 4,
                       "an atomic needs 32 or 64 bits");
      case Kind::branch:
        require(operands == Types{DType::boolean}, "a condition must be a bool");
        check_block(statement.body, {});
        return;
      case Kind::loop: return check_loop(statement, operands, results);
      case Kind::barrier: return;
      case Kind::bits_of:
        return require(operands == Types{DType::f32} && results == Types{DType::i32},
                       "the bits of an f32 are an i32");
      case Kind::dot_bytes:
        return require(operands == Types(3, DType::i32) && results == Types{DType::i32},
                       "bytes are multiplied in i32");
      case Kind::shuffle_xor:
        return require(operands.size() == 1 && results == operands, "a shuffle keeps its type");
    }
  }

  const DeviceProgram& program_;
  std::vector<bool> visible_;
};

}  // namespace

void validate(const DeviceProgram& program) { Validator(program).check_block(program.body, {}); }

}  // namespace kiln::detail::ir
