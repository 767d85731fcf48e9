#include "kernel/writer.hpp"

#include <atomic>
#include <bit>
#include <utility>

#include "ir/word.hpp"

namespace kiln::detail::kernel {
namespace {

using Kind = Node::Kind;

/// C++ loops unroll into the program, and device compilers take minutes on programs larger than this.
constexpr std::size_t most_nodes = 1 << 20;

std::atomic<std::uint64_t> last_serial{0};
constinit thread_local Writer* current_writer = nullptr;

}  // namespace

Writer::Writer(Definition start)
    : definition_(std::move(start)), serial_(++last_serial), as_current_(current_writer, this) {
  for (const Definition::Scalar& scalar : definition_.scalars) names_.insert(scalar.name);
}

Writer& Writer::current(std::uint64_t serial) {
  if (current_writer == nullptr)
    fail("kernel: a kernel's values can be used only inside its ir::kernel call");
  if (serial != 0 && serial != current_writer->serial_)
    current_writer->refuse("it uses a value, a variable or a buffer of another kernel");
  return *current_writer;
}

Id Writer::declare(Declaration buffer) {
  const std::string stem = buffer.name;
  for (int count = 2; !names_.insert(buffer.name).second; ++count)
    buffer.name = fmt::format("{}_{}", stem, count);
  const auto id = static_cast<Id>(definition_.buffers.size());
  if (buffer.like != none) buffer.size = definition_.buffers[buffer.like].size;
  if (buffer.is_tensor() && buffer.size == none) buffer.size = leaf(Kind::size, DType::i32, id);
  definition_.buffers.push_back(std::move(buffer));
  return id;
}

Id Writer::declare_scalar(std::string name, DType type) {
  names_.insert(name);
  definition_.scalars.push_back({std::move(name), type});
  return leaf(Kind::scalar, type, none, std::ssize(definition_.scalars) - 1);
}

Id Writer::variable(std::string name, Id initial) {
  const Id id = declare({std::move(name), Declaration::Kind::variable, declared_as((*this)[initial].type)});
  const Id declaration = store(id, none, initial);
  definition_.buffers[id].declaration = declaration;
  return id;
}

Id Writer::leaf(Node::Kind kind, DType type, Id buffer, std::int64_t number) {
  const auto [entry, is_new] =
      leaves_.try_emplace({kind, type, buffer, number}, static_cast<Id>(definition_.nodes.size()));
  if (is_new) definition_.nodes.push_back({.kind = kind, .type = type, .buffer = buffer, .number = number});
  return entry->second;
}

// A floating constant is kept as a double, since a launch may compute in f64.
Id Writer::constant(Scalar value, DType type) {
  return leaf(Kind::constant, type, none,
              is_floating(type) ? std::bit_cast<std::int64_t>(value.real())
                                : ir::from_word(ir::to_word(value, type), type).integer());
}

Id Writer::add(Node node) {
  if (definition_.nodes.size() >= most_nodes)
    refuse("it has more than {} operations; write long loops with Builder::loop", most_nodes);
  node.parent = parent_;
  definition_.nodes.push_back(std::move(node));
  return definition_.body.emplace_back(static_cast<Id>(definition_.nodes.size()) - 1);
}

Id Writer::apply(Fn fn, std::vector<Id> operands) {
  const DType type = ir::info(fn).is_predicate() ? DType::boolean : (*this)[operands.back()].type;
  return add({.kind = Kind::apply, .type = type, .fn = fn, .operands = std::move(operands)});
}

Id Writer::convert(Id value, DType dtype) {
  if ((*this)[value].type == dtype) return value;
  return add({.kind = Kind::convert,
              .type = compute_type(dtype),
              .number = static_cast<std::int64_t>(dtype),
              .operands = {value}});
}

Id Writer::load(Id buffer, Id index) {
  Node node{.kind = Kind::load, .type = definition_.buffers[buffer].type(), .buffer = buffer};
  if (index != none) node.operands = {index};
  return add(std::move(node));
}

Id Writer::store(Id buffer, Id index, Id value) {
  return add({.kind = Kind::store,
              .type = (*this)[value].type,
              .buffer = buffer,
              .operands = index == none ? std::vector{value} : std::vector{index, value}});
}

Id Writer::atomic(Fn fn, Id buffer, Id index, Id value) {
  return add({.kind = Kind::atomic,
              .type = (*this)[value].type,
              .fn = fn,
              .buffer = buffer,
              .operands = {index, value}});
}

void Writer::branch(Id condition, const std::function<void()>& body, const std::function<void()>& otherwise) {
  const Id id = add({.kind = Kind::branch, .operands = {condition}});
  Block first = collect(id, body);
  Block second = collect(id, otherwise);
  definition_.nodes[id].body = std::move(first);
  definition_.nodes[id].otherwise = std::move(second);
}

void Writer::loop(Id begin, Id end, bool is_reversed, const std::function<void(Id)>& body) {
  const Id id = add({.kind = Kind::loop,
                     .type = (*this)[end].type,
                     .number = is_reversed ? 1 : 0,
                     .operands = {begin, end}});
  Block block = collect(id, [&] { body(id); });
  definition_.nodes[id].body = std::move(block);
}

// If `write` throws and the kernel's function catches that, the outer block must still be whole.
Block Writer::collect(Id compound, const std::function<void()>& write) {
  const ScopedValue inside(parent_, compound);
  const ScopedValue own_block(definition_.body, Block());
  if (write) write();
  return definition_.body;
}

}  // namespace kiln::detail::kernel
