#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "kernel/definition.hpp"

namespace kiln::detail::kernel {

/// Appends nodes to a definition, without type checks: the public functions have made them.
class Writer {
 public:
  /// The new writer is this thread's `current` one for its lifetime.
  explicit Writer(Definition start);

  /// This thread's active writer. Throws if there is none, or if a nonzero `serial` is another writer's.
  static Writer& current(std::uint64_t serial = 0);
  std::uint64_t serial() const { return serial_; }

  const Definition& definition() const { return definition_; }
  Definition finish() { return std::move(definition_); }
  const Node& operator[](Id id) const { return definition_.nodes[id]; }

  template <class... Arguments>
  [[noreturn]] void refuse(fmt::format_string<const Arguments&...> format,
                           const Arguments&... arguments) const {
    fail("kernel {}: {}", definition_.name, fmt::format(format, arguments...));
  }

  bool is_taken(const std::string& name) const { return names_.contains(name); }
  /// A name that is already taken gets a numeric suffix. An input or output gets its size node here.
  Id declare(Declaration buffer);
  Id declare_scalar(std::string name, DType type);
  Id variable(std::string name, Id initial);

  /// Equal leaves are one node.
  Id leaf(Node::Kind kind, DType type = DType::i32, Id buffer = none, std::int64_t number = 0);
  Id constant(Scalar value, DType type);

  Id add(Node node);
  Id apply(Fn fn, std::vector<Id> operands);
  Id convert(Id value, DType dtype);
  Id load(Id buffer, Id index = none);
  Id store(Id buffer, Id index, Id value);
  Id atomic(Fn fn, Id buffer, Id index, Id value);
  void branch(Id condition, const std::function<void()>& body, const std::function<void()>& otherwise = {});
  void loop(Id begin, Id end, bool is_reversed, const std::function<void(Id)>& body);

 private:
  Block collect(Id compound, const std::function<void()>& write);

  Definition definition_;
  std::uint64_t serial_;
  ScopedValue<Writer*> as_current_;
  std::map<std::tuple<Node::Kind, DType, Id, std::int64_t>, Id> leaves_;
  std::set<std::string> names_;
  Id parent_ = none;
};

}  // namespace kiln::detail::kernel
