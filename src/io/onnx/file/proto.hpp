#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kiln/io/onnx.hpp"

// What Kiln reads of the messages in onnx.proto. The views point into the file.
namespace kiln::detail::onnx::proto {

/// Subgraphs and calls of functions nest at most this deep.
inline constexpr int most_depth = 64;
/// A model has at most this many nodes, also once its functions are inlined.
inline constexpr std::size_t most_nodes = 1'000'000;

using Names = std::vector<std::string_view>;
using Properties = std::map<std::string_view, std::string_view>;
/// The version of each domain. ONNX's own domain has the empty name.
using Opsets = std::map<std::string_view, std::int64_t>;

struct Tensor {
  std::string_view name;
  std::int64_t type = 0;
  std::vector<std::int64_t> dims;
  /// The elements are in one of these four.
  std::string_view raw;
  std::string floating;
  std::vector<std::int64_t> integers;
  Properties external;
  bool is_external = false;
};

struct Graph;

struct Attribute {
  /// The first alternative stands for the kinds that no op of Kiln takes.
  std::variant<std::monostate, std::int64_t, double, std::string, std::vector<std::int64_t>,
               std::vector<double>, std::vector<std::string>, std::shared_ptr<const Tensor>,
               std::shared_ptr<const Graph>>
      value;
  /// In a function's body, the attribute of the call that supplies the value.
  std::string_view reference;
};

using Attributes = std::map<std::string_view, Attribute>;

struct Node {
  std::string_view name;
  std::string_view domain;
  std::string_view op;
  std::string_view overload;
  /// An empty name is an optional input or output that is left out.
  Names inputs;
  Names outputs;
  Attributes attributes;
};

struct Port {
  std::string_view name;
  bool is_tensor = true;
  /// Zero if the file does not say.
  std::int64_t type = 0;
  std::optional<std::vector<io::OnnxPort::Axis>> shape;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<Tensor> initializers;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Properties metadata;
};

struct Function {
  /// Its attributes are the defaults.
  Node signature;
  std::vector<Node> nodes;
  Opsets opsets;
};

struct Model {
  std::string_view producer;
  Opsets opsets;
  Graph graph;
  std::vector<Function> functions;
};

/// Each list of nodes comes back with producers before their consumers.
Model parse(std::string_view file);

/// Puts producers before their consumers, and otherwise keeps the order.
void sort_topologically(std::vector<Node>& nodes);

}  // namespace kiln::detail::onnx::proto
