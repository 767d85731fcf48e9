#include "io/onnx/load/passes.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "io/onnx/frame.hpp"
#include "io/onnx/patterns/patterns.hpp"

namespace kiln::detail::onnx {
namespace {

void fold_constants(Graph& graph, Frame& frame, std::vector<Value>& constants) {
  std::vector<Node> kept;
  for (Node& node : graph.nodes) {
    for (auto& [name, inner] : node.graphs) fold_constants(inner, frame, constants);
    const auto is_constant = [&](Slot input) { return input == absent || constants[input].defined(); };
    if (std::ranges::all_of(node.inputs, is_constant) && frame.fold(node)) {
      for (const Slot output : node.outputs) constants[output] = frame[output];
    } else {
      kept.push_back(std::move(node));
    }
  }
  graph.nodes = std::move(kept);
}

/// Redirects the readers of a node without attributes that repeats an earlier one, as exporters repeat a mask
/// for each layer.
void merge_repeats(Graph& graph, std::vector<Slot>& merged, bool is_definition = false) {
  std::map<std::pair<const Operator*, Slots>, const Node*> firsts;
  for (Node& node : graph.nodes) {
    for (auto& [name, inner] : node.graphs) merge_repeats(inner, merged, name == Node::definition);
    for (Slot& input : node.inputs) input = merged[input];
    if (node.op->kind != Operator::Kind::pure || !node.graphs.empty() || !node.attributes.empty() ||
        node.outputs.size() != 1 || is_definition)
      continue;
    const Node& first = *firsts.try_emplace({node.op, node.inputs}, &node).first->second;
    if (first.opset == node.opset) merged[node.outputs[0]] = first.outputs[0];
  }
  for (Slot& output : graph.outputs) output = merged[output];
}

/// Goes backward through a graph, so that the first read that it meets is the last one.
class Liveness {
 public:
  explicit Liveness(std::size_t slots) : is_read_(slots), owners_(slots) {}

  void drop_dead_nodes(Graph& graph) {
    for (const Slot output : graph.outputs) is_read_[output] = true;
    std::vector<Node> kept;
    for (Node& node : std::views::reverse(graph.nodes)) {
      if (std::ranges::none_of(node.outputs,
                               [&](Slot output) { return output != absent && is_read_[output]; }))
        continue;
      for (auto& [name, inner] : node.graphs) drop_dead_nodes(inner);
      for (const Slot input : node.inputs) is_read_[input] = true;
      kept.push_back(std::move(node));
    }
    graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  }

  /// A graph releases only the slots that it owns, since a subgraph may run many times.
  void plan_releases(Graph& graph) {
    const auto own = [&](const Slots& slots) {
      for (const Slot slot : slots) {
        if (slot != absent && owners_[slot] == nullptr) owners_[slot] = &graph;
      }
    };
    const auto release_in = [&](Slots& releases) {
      return [&](Slot slot) {
        if (owners_[slot] != &graph) return;
        owners_[slot] = &released_;
        releases.push_back(slot);
      };
    };
    own(graph.inputs);
    for (const Node& node : graph.nodes) own(node.outputs);
    std::ranges::for_each(graph.outputs, release_in(graph.releases));
    for (Node& node : std::views::reverse(graph.nodes)) {
      for (auto& [name, inner] : node.graphs) plan_releases(inner);
      for_each_read(node, release_in(node.releases));
      std::ranges::for_each(node.outputs, release_in(node.releases));
    }
    std::ranges::for_each(graph.inputs, release_in(graph.releases));
  }

  bool is_read(Slot slot) const { return is_read_[slot]; }

 private:
  std::vector<bool> is_read_;
  std::vector<const Graph*> owners_;
  /// It owns the slots whose release is planned.
  Graph released_;
};

}  // namespace

void optimize(Program& program) {
  {
    Frame frame(program);
    fold_constants(program.graph, frame, program.constants);
  }
  // A dead reader would keep a pattern from replacing what it reads.
  Liveness(program.constants.size()).drop_dead_nodes(program.graph);
  replace_patterns(program);
  Slots merged(program.constants.size());
  std::iota(merged.begin(), merged.end(), absent);
  merge_repeats(program.graph, merged);
  Liveness liveness(program.constants.size());
  liveness.drop_dead_nodes(program.graph);
  for (Slot slot = 0; slot < program.constants.size(); ++slot) {
    if (!liveness.is_read(slot)) program.constants[slot] = {};
  }
  liveness.plan_releases(program.graph);
}

}  // namespace kiln::detail::onnx
