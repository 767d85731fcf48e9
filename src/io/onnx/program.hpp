#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "io/onnx/value.hpp"
#include "kiln/io/onnx.hpp"

// A model as Kiln runs it: functions are inlined, and each name has become a slot that all subgraphs share.
namespace kiln::detail::onnx {

using Slot = std::uint32_t;
using Slots = std::vector<Slot>;

/// The slot of an optional input or output that is left out. It is always empty.
inline constexpr Slot absent = 0;

/// A node's outputs. A node that a pattern made returns none to have its definition run instead.
struct Results {
  Results() = default;
  Results(AnyTensor tensor) : values(Values::of(std::move(tensor))) {}
  Results(Value value) : values(Values::of(std::move(value))) {}
  Results(std::initializer_list<Value> all) : values(all) {}
  Results(Values all) : values(std::move(all)) {}

  Values values;
};

struct Operator {
  enum class Kind : std::uint8_t {
    /// It runs on the host if its inputs are there, and only when they have changed.
    pure,
    /// It is random, has subgraphs, depends on the mode, or is the user's.
    on_device,
  };

  std::string_view name;
  Results (*run)(Call&);
  Kind kind = Kind::pure;
  /// Bit sets of the inputs at which an initializer is a constant that sets up the op, or a buffer.
  std::uint32_t settings = 0;
  std::uint32_t buffers = 0;
};

struct Graph;

using Attribute = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>,
                               std::vector<double>, std::vector<std::string>, Value>;

struct Node {
  const Operator* op = nullptr;
  std::string name = {};
  std::int64_t opset = 0;
  Slots inputs = {};
  Slots outputs = {};
  std::map<std::string, Attribute, std::less<>> attributes = {};
  /// The subgraphs by their attributes' names. Unlike a vector, a list may be made of an incomplete type.
  std::list<std::pair<std::string, Graph>> graphs = {};
  const UserOps::mapped_type* user_op = nullptr;
  /// The slots that nothing reads after this node.
  Slots releases = {};

  /// The graph of the nodes that a pattern replaced has this name. It writes this node's own outputs.
  static constexpr std::string_view definition = "definition";

  /// An output that is there, which identifies the node.
  Slot key() const { return *std::ranges::max_element(outputs); }

  /// Null if there is no such attribute of type `T`.
  template <class T>
  const T* find(std::string_view attribute) const {
    const auto found = attributes.find(attribute);
    return found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
  }
  std::int64_t integer(std::string_view attribute, std::int64_t fallback) const {
    const auto* const found = find<std::int64_t>(attribute);
    return found != nullptr ? *found : fallback;
  }
};

struct Graph {
  Slots inputs = {};
  Slots outputs = {};
  std::vector<Node> nodes = {};
  /// What the file declares of the outputs, which shapes the results of a loop without iterations.
  std::vector<io::OnnxPort> declared = {};
  /// The inputs and outputs that no node releases.
  Slots releases = {};
};

struct Program {
  Graph graph;
  /// A value for each slot, which is empty unless it is a constant.
  std::vector<Value> constants = {Value()};
  /// The slot of each parameter and buffer, in the order of `State::cells`.
  Slots fields;
  UserOps user_ops;
  std::int64_t max_iterations = 0;
};

/// Calls `visit` with each slot that the node reads, in its subgraphs too.
void for_each_read(const Node& node, const auto& visit) {
  for (const Slot input : node.inputs) visit(input);
  for (const auto& [name, graph] : node.graphs) {
    for (const Node& inner : graph.nodes) for_each_read(inner, visit);
    for (const Slot output : graph.outputs) visit(output);
  }
}

}  // namespace kiln::detail::onnx
