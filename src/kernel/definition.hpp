#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/core/scalar.hpp"
#include "kiln/ir/functions.hpp"

// A user's kernel as data. It differs from an `ir::DeviceProgram` in what a driver should not have to know:
// names, variables, checked accesses, sizes, and reals of any width. `lower.hpp` removes those.
namespace kiln::detail::kernel {

using ir::Fn;

/// A position in `Definition::nodes` or in `Definition::buffers`.
using Id = int;
inline constexpr Id none = -1;

using Block = std::vector<Id>;

/// A statement, and its value if it has one. Operands have lower ids than their users, and a loop or a branch
/// has a lower id than the nodes inside it.
struct Node {
  enum class Kind : std::uint8_t {
    // Leaves. They are in no block, and visible everywhere.
    constant,        ///< `number` is the bits of a double for a real type, else the integer.
    scalar,          ///< The launch's scalar `number`.
    size,            ///< The number of elements of `buffer`.
    axis_size,       ///< The size of axis `number` of `buffer`.
    threads,         ///< The number of threads in the launch.
    max_trip_count,  ///< An upper bound on the trip count of loop `number` of the forward program.
    thread,
    workgroup,
    local,

    apply,    ///< `fn` of the operands.
    convert,  ///< To the dtype `number`, then widened to `type`.
    detach,
    load,    ///< (index). Accesses to a variable have no index.
    store,   ///< (index, value)
    atomic,  ///< (index, value) -> the old element, which becomes `fn(old, value)`, or the value for `copy`.
    take,    ///< (index) -> the old element, which is atomically replaced by zero.
    branch,  ///< (condition)
    loop,    ///< (begin, end) -> the counter. If `number` is 1 it counts down from `end - 1`.
    barrier,
  };

  Kind kind = Kind::constant;
  DType type = DType::i32;
  Fn fn = Fn::copy;
  Id buffer = none;
  std::int64_t number = 0;
  std::vector<Id> operands = {};
  /// The enclosing loop or branch.
  Id parent = none;
  Block body = {};
  Block otherwise = {};

  bool is_leaf() const { return kind <= Kind::local; }
  /// Whether the node is a launch argument, whose value the host knows.
  bool is_argument() const { return kind >= Kind::scalar && kind <= Kind::max_trip_count; }
  bool is_compound() const { return kind == Kind::branch || kind == Kind::loop; }
  bool writes() const { return kind == Kind::store || kind == Kind::atomic || kind == Kind::take; }
  bool reads() const { return kind == Kind::load || kind == Kind::atomic || kind == Kind::take; }
  /// The value of a `constant` node.
  Scalar value() const;

  friend bool operator==(const Node&, const Node&) = default;
};

struct Declaration {
  enum class Kind : std::uint8_t {
    input,
    output,
    scratch,  ///< Device memory that the launch supplies.
    shared,
    array,  ///< Per-thread memory with unchecked indices, which only the gradient transform declares.
    variable,
  };
  enum class Start : std::uint8_t { zeros, ones, copy, undefined };

  std::string name;
  Kind kind = Kind::input;
  /// Empty if the buffer accepts any floating dtype; its nodes then have the type f32.
  std::optional<DType> dtype = {};
  /// The node that gives the number of elements. For scratch memory it may be a product of leaves.
  Id size = none;
  Start start = Start::zeros;
  /// The input whose shape this buffer has, and which `Start::copy` copies.
  Id like = none;
  /// A variable's first store.
  Id declaration = none;

  DType type() const { return compute_type(dtype.value_or(DType::f32)); }
  bool is_tensor() const { return kind == Kind::input || kind == Kind::output; }
  bool is_global() const { return kind <= Kind::scratch; }

  friend bool operator==(const Declaration&, const Declaration&) = default;
};

/// The dtype of a buffer for values of `type`.
inline std::optional<DType> declared_as(DType type) {
  return type == DType::f32 ? std::nullopt : std::optional(type);
}

struct Definition {
  std::string name;
  int workgroup_size = 256;
  /// A gradient's buffers start with those of the program that it was derived from, under the same ids.
  std::shared_ptr<const struct Checked> forward = {};
  std::vector<Declaration> buffers = {};
  struct Scalar {
    std::string name;
    DType type;
    friend bool operator==(const Scalar&, const Scalar&) = default;
  };
  std::vector<Scalar> scalars = {};
  std::vector<Node> nodes = {};
  Block body = {};

  /// Calls `visit` for each node of the block and of its nested blocks, in program order.
  void walk(const Block& block, const std::function<void(Id, const Node&)>& visit) const;
  /// Like `walk`, over the blocks of a loop or a branch.
  void walk_inside(Id compound, const std::function<void(Id, const Node&)>& visit) const;
  /// The loops around a node, from the outermost.
  std::vector<Id> loops_around(Id id) const;
  std::vector<Id> buffers_of(Declaration::Kind kind) const;
  bool is_variable(Id buffer) const {
    return buffer != none && buffers[buffer].kind == Declaration::Kind::variable;
  }

  friend bool operator==(const Definition&, const Definition&) = default;
};

}  // namespace kiln::detail::kernel
