#include <algorithm>
#include <cctype>
#include <utility>

#include "kernel/access.hpp"
#include "kernel/checked.hpp"
#include "kernel/print.hpp"
#include "kiln/ir/math.hpp"

namespace kiln {
namespace detail::kernel {
namespace {

constexpr int most_workgroup_size = 1024;

bool is_identifier(const std::string& name) {
  const auto is_letter = [](unsigned char c) { return c == '_' || c >= 0x80 || std::isalpha(c) != 0; };
  return !name.empty() && is_letter(name[0]) &&
         std::ranges::all_of(name, [&](unsigned char c) { return is_letter(c) || std::isdigit(c) != 0; });
}

void require_identifier(const Writer& writer, const std::string& name) {
  if (!is_identifier(name)) writer.refuse("a name must be an identifier, got \"{}\"", name);
}

void require_new_name(const Writer& writer, const std::string& name) {
  require_identifier(writer, name);
  if (writer.is_taken(name)) writer.refuse("the name {} is declared twice", name);
}

Place declare(std::uint64_t serial, Declaration buffer) {
  Writer& writer = Writer::current(serial);
  require_new_name(writer, buffer.name);
  if (buffer.dtype && (static_cast<int>(*buffer.dtype) >= dtype_count || is_complex(*buffer.dtype)))
    writer.refuse("{} has the unknown {}", buffer.name, *buffer.dtype);
  return {serial, writer.declare(std::move(buffer))};
}

const Declaration& buffer_at(const Place& place) {
  return Writer::current(place.writer).definition().buffers[place.buffer];
}

/// Converts `value` to an integer node, or throws an error that calls it `role`.
Id integer(const Value& value, const std::string& role, DType at_least = DType::i32) {
  const Writer& writer = Writer::current();
  if (is_floating(value.dtype())) {
    writer.refuse("{} must be an integer, but {} is {}; use ir::cast", role,
                  quote(writer.definition(), Access::node(value)), value.dtype());
  }
  return Access::node(value, promote_types(value.dtype(), at_least));
}

Id index_into(const Place& place, const Value& index) {
  return integer(index, "an index of " + buffer_at(place).name);
}

/// Converts `value` to the type of `place`. A store to memory may narrow, as with a tensor, but an assignment
/// to a variable may not, since it would lose digits unnoticed.
Id assigned_to(const Place& place, const Value& value) {
  const Writer& writer = Writer::current(place.writer);
  const Declaration& buffer = buffer_at(place);
  const DType from = value.dtype();
  const DType to = buffer.type();
  const bool is_same_kind = is_floating(from) == is_floating(to) && to != DType::boolean;
  if (promote_types(from, to) != to && (!is_same_kind || buffer.kind == Declaration::Kind::variable)) {
    writer.refuse("{} is {}, and cannot hold {}, which is {}; use ir::cast, or declare it with another type",
                  buffer.name, buffer.dtype.value_or(to), quote(writer.definition(), Access::node(value)),
                  from);
  }
  return Access::node(value, to);
}

Value atomic(Fn fn, const Place& place, const Value& index, const Value& value) {
  Writer& writer = Writer::current(place.writer);
  const DType dtype = buffer_at(place).dtype.value_or(DType::f32);
  if (!is_floating(dtype) && size_of(dtype) < 4)
    writer.refuse("atomics take i32, i64 and reals, but {} is {}", buffer_at(place).name, dtype);
  const Id position = index_into(place, index);
  return Access::value(writer.atomic(fn, place.buffer, position, assigned_to(place, value)));
}

Value leaf(std::uint64_t serial, Node::Kind kind) {
  return Access::value(Writer::current(serial).leaf(kind));
}

}  // namespace

kiln::ir::Output Access::copy_of(const kiln::ir::Input& input, std::string name) {
  return kiln::ir::Output(declare(input.place_.writer, {.name = std::move(name),
                                                        .kind = Declaration::Kind::output,
                                                        .dtype = buffer_at(input.place_).dtype,
                                                        .start = Declaration::Start::copy,
                                                        .like = input.place_.buffer}));
}

}  // namespace detail::kernel

namespace ir {

using namespace detail::kernel;

Variable::Variable(const Variable& other) : place_(other.place_) {
  Writer& writer = Writer::current(place_.writer);
  const Id value = writer.load(place_.buffer);
  place_.buffer = writer.variable(buffer_at(place_).name, value);
}

Variable::operator Value() const { return Access::value(Writer::current(place_.writer).load(place_.buffer)); }

Variable& Variable::operator=(const Value& value) {
  Writer::current(place_.writer).store(place_.buffer, none, assigned_to(place_, value));
  return *this;
}

Value Input::operator[](const Value& index) const {
  return Access::value(Writer::current(place_.writer).load(place_.buffer, index_into(place_, index)));
}

Value Input::size() const { return Access::value(buffer_at(place_).size); }

Value Input::size(int axis) const {
  Writer& writer = Writer::current(place_.writer);
  if (!buffer_at(place_).is_tensor())
    writer.refuse("{} is workgroup memory, which has no axes", buffer_at(place_).name);
  return Access::value(writer.leaf(Node::Kind::axis_size, DType::i32, place_.buffer, axis));
}

void Output::Element::operator=(const Value& value) && { store(value); }

void Output::Element::store(const Value& value) const {
  const Id position = index_into(place_, index_);
  Writer::current(place_.writer).store(place_.buffer, position, assigned_to(place_, value));
}

Value Output::atomic_add(const Value& index, const Value& value) const {
  return atomic(Fn::add, place(), index, value);
}
Value Output::atomic_min(const Value& index, const Value& value) const {
  return atomic(Fn::minimum, place(), index, value);
}
Value Output::atomic_max(const Value& index, const Value& value) const {
  return atomic(Fn::maximum, place(), index, value);
}
Value Output::atomic_exchange(const Value& index, const Value& value) const {
  return atomic(Fn::copy, place(), index, value);
}

Input Builder::input(std::string name, std::optional<DType> dtype) {
  return Input(declare(writer_, {std::move(name), Declaration::Kind::input, dtype}));
}

Output Builder::output(std::string name, std::optional<DType> dtype) {
  return Output(declare(writer_, {std::move(name), Declaration::Kind::output, dtype}));
}

Value Builder::scalar(std::string name, DType dtype) {
  Writer& writer = Writer::current(writer_);
  require_new_name(writer, name);
  if (dtype != DType::i32 && dtype != DType::i64 && dtype != DType::f32 && dtype != DType::f64)
    writer.refuse("a scalar is i32, i64, f32 or f64, but {} is {}", name, dtype);
  return Access::value(writer.declare_scalar(std::move(name), dtype));
}

Output Builder::shared(std::string name, int size, std::optional<DType> dtype) {
  Writer& writer = Writer::current(writer_);
  if (size < 1) writer.refuse("the size of {} must be positive, got {}", name, size);
  return Output(declare(
      writer_, {std::move(name), Declaration::Kind::shared, dtype, writer.constant(size, DType::i32)}));
}

Variable Builder::var(const Value& initial) { return var("_t", initial); }

Variable Builder::var(std::string name, const Value& initial) {
  Writer& writer = Writer::current(writer_);
  require_identifier(writer, name);
  return Variable({writer_, writer.variable(std::move(name), Access::node(initial))});
}

Value Builder::thread() { return leaf(writer_, Node::Kind::thread); }
Value Builder::threads() { return leaf(writer_, Node::Kind::threads); }
Value Builder::workgroup() { return leaf(writer_, Node::Kind::workgroup); }
Value Builder::local() { return leaf(writer_, Node::Kind::local); }

void Builder::branch(const Value& condition, const std::function<void()>& body,
                     const std::function<void()>& otherwise) {
  Writer::current(writer_).branch(Access::node(condition, DType::boolean), body, otherwise);
}

void Builder::loop(const Value& begin, const Value& end, const std::function<void(Value)>& body) {
  const DType type = begin.dtype() == DType::i64 || end.dtype() == DType::i64 ? DType::i64 : DType::i32;
  const Id first = integer(begin, "a loop's bound", type);
  const Id last = integer(end, "a loop's bound", type);
  Writer::current(writer_).loop(first, last, false, [&](Id counter) { body(Access::value(counter)); });
}

void Builder::loop(const Value& begin, const Value& end, const Value& step,
                   const std::function<void(Value)>& body) {
  for (const Value& bound : {begin, end}) integer(bound, "a loop's bound");
  integer(step, "a loop's step");
  loop(0, -floor_divide(begin - end, step), [&](const Value& trip) { body(begin + trip * step); });
}

void Builder::barrier() { Writer::current(writer_).add({.kind = Node::Kind::barrier}); }

Program kernel(std::string name, const std::function<void(Builder&)>& write, const KernelOptions& options) {
  Writer writer({.name = std::move(name), .workgroup_size = options.workgroup_size});
  require_identifier(writer, writer.definition().name);
  if (options.workgroup_size < 1 || options.workgroup_size > most_workgroup_size)
    writer.refuse("the workgroup size must be from 1 to {}, got {}", most_workgroup_size,
                  options.workgroup_size);
  Builder builder = Access::builder(writer);
  write(builder);
  return Access::program(check(writer.finish()));
}

}  // namespace ir
}  // namespace kiln
