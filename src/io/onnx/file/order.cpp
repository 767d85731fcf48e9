#include <unordered_map>

#include "io/onnx/file/proto.hpp"

namespace kiln::detail::onnx::proto {
namespace {

/// Adds the names that a node reads, in its subgraphs too.
void add_reads(const Node& node, Names& names) {
  names.insert(names.end(), node.inputs.begin(), node.inputs.end());
  for (const auto& [name, attribute] : node.attributes) {
    const auto* const graph = std::get_if<std::shared_ptr<const Graph>>(&attribute.value);
    if (graph == nullptr) continue;
    for (const Node& inner : (*graph)->nodes) add_reads(inner, names);
    for (const Port& output : (*graph)->outputs) names.push_back(output.name);
  }
}

}  // namespace

// The standard demands this order, but graph editors break it and other runtimes do not mind. A cycle is left
// for the reader of the nodes, which meets a name that is not yet defined.
void sort_topologically(std::vector<Node>& nodes) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view output : nodes[i].outputs) producers.emplace(output, i);
  }
  producers.erase("");

  std::vector<Node> sorted;
  std::vector<bool> is_visited(nodes.size());
  std::vector<std::pair<std::size_t, Names>> path;
  const auto visit = [&](std::size_t index) {
    if (is_visited[index]) return;
    is_visited[index] = true;
    add_reads(nodes[index], path.emplace_back(index, Names()).second);
  };
  for (std::size_t root = 0; root < nodes.size(); ++root) {
    for (visit(root); !path.empty();) {
      auto& [index, unseen] = path.back();
      if (unseen.empty()) {
        sorted.push_back(std::move(nodes[index]));
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(unseen.back());
      unseen.pop_back();
      if (producer != producers.end()) visit(producer->second);
    }
  }
  nodes = std::move(sorted);
}

}  // namespace kiln::detail::onnx::proto
