#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <utility>

#include "io/onnx/patterns/patterns.hpp"

namespace kiln::detail::onnx {
namespace {

/// No pattern has more nodes.
constexpr std::size_t most_replaced_nodes = 64;

void for_each_node(const Graph& graph, const auto& visit) {
  for (const Node& node : graph.nodes) {
    visit(node);
    for (const auto& [name, inner] : node.graphs) for_each_node(inner, visit);
  }
}

}  // namespace

Matcher::Matcher(const Program& program)
    : program_(program), reads_(program.constants.size()), producers_(reads_.size()) {
  for (const Value& constant : program.constants) is_static_.push_back(constant.defined());
  is_weight_ = is_static_;
  for (const Slot field : program.fields) is_weight_[field] = true;
  for_each_node(program.graph, [&](const Node& node) {
    const auto is_known = [&](Slot input) { return input == absent || is_static_[input]; };
    const bool is_known_too = node.op->name == "Shape" || (node.op->kind == Operator::Kind::pure &&
                                                           std::ranges::all_of(node.inputs, is_known));
    for (const Slot output : node.outputs) is_static_[output] = is_known_too && output != absent;
  });
  for (const Node& node : program.graph.nodes) for_each_read(node, [&](Slot slot) { ++reads_[slot]; });
  for (const Slot output : program.graph.outputs) ++reads_[output];
}

const Node* Matcher::made_by(Slot slot, std::string_view op, std::size_t inputs) const {
  const Node* const node = slot == absent ? nullptr : producers_[slot];
  if (node == nullptr || node->op->name != op || node->outputs[0] != slot || node->inputs.size() < inputs)
    return nullptr;
  return std::count(node->inputs.begin(), node->inputs.begin() + static_cast<int>(inputs), absent) == 0
             ? node
             : nullptr;
}

std::optional<double> Matcher::number(Slot slot) const {
  const Value& value = program_.constants[slot];
  if (!value.is_on_host() || value.shape().numel() != 1 || value.shape().rank() > 1 ||
      is_complex(value.spec().dtype))
    return std::nullopt;
  return value.scalar().real();
}

bool Matcher::is_about(Slot slot, double wanted) const {
  const std::optional<double> given = number(slot);
  return given && std::abs(*given - wanted) <= tolerance(slot) * std::abs(wanted);
}

double Matcher::tolerance(Slot slot) const {
  const Value& value = program_.constants[slot];
  return value.is_on_host() && is_half(value.spec().dtype)
             ? std::ldexp(1.0, -traits_of(value.spec().dtype).digits)
             : 1e-5;
}

Slot Matcher::beside_number(Slot slot, std::string_view op, double wanted) const {
  for (const auto& [other, constant] : either_way(made_by(slot, op, 2))) {
    if (is_about(constant, wanted)) return other;
  }
  return absent;
}

std::optional<std::vector<std::int64_t>> Matcher::list(const Node& node, std::string_view name,
                                                       std::size_t input) const {
  if (const auto* const attribute = node.find<std::vector<std::int64_t>>(name)) return *attribute;
  if (input >= node.inputs.size() || !program_.constants[node.inputs[input]].is_on_host())
    return std::nullopt;
  return program_.constants[node.inputs[input]].integers();
}

bool Matcher::replace(Node& root, Node fused) {
  // The nodes are in one vector, so their addresses give their order.
  std::map<Node*, std::size_t> inner_reads{{&root, 0}};
  for (std::vector<const Node*> pending{&root}; !pending.empty();) {
    const Node& node = *pending.back();
    pending.pop_back();
    for (const Slot input : node.inputs) {
      if (input == absent || program_.constants[input].defined() ||
          std::ranges::count(fused.inputs, input) > 0)
        continue;
      if (producers_[input] == nullptr || inner_reads.size() > most_replaced_nodes) return false;
      if (inner_reads[producers_[input]]++ == 0) pending.push_back(producers_[input]);
    }
  }
  for (const auto& [node, count] : inner_reads) {
    std::size_t all_reads = 0;
    for (const Slot output : node->outputs) all_reads += output == absent ? 0 : reads_[output];
    if (node != &root && all_reads != count) return false;
  }

  fused.name = root.name;
  fused.outputs = root.outputs;
  Graph& definition = fused.graphs.emplace_back(Node::definition, Graph()).second;
  for (const auto& [node, count] : inner_reads) {
    for (const Slot output : node->outputs) producers_[output] = nullptr;
    definition.nodes.push_back(std::exchange(*node, {}));
  }
  root = std::move(fused);
  return true;
}

// Going backward, a pattern meets its outermost node first.
void Matcher::rewrite(Graph& graph) {
  for (Node& node : graph.nodes) {
    for (auto& [name, inner] : node.graphs) rewrite(inner);
  }
  for (Node& node : graph.nodes) {
    for (const Slot output : node.outputs) producers_[output] = &node;
  }
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (node.op == nullptr) continue;
    for (const auto match :
         {match_attention, match_norm, match_gelu, match_linear, match_matrix_transpose, match_angle}) {
      if (std::optional<Node> fused = match(*this, node.outputs[0]);
          fused && replace(node, *std::move(fused)))
        break;
    }
    // A dequantization learns what was quantized, for the sake of its gradient.
    if (!node.op->name.ends_with("DequantizeLinear") || node.inputs.empty()) continue;
    if (const Node* const quantization =
            made_by(node.inputs[0], node.op->name == "DequantizeLinear" ? "QuantizeLinear"
                                                                        : "com.microsoft.QuantizeLinear")) {
      node.inputs.resize(3);
      node.inputs.push_back(quantization->inputs[0]);
      ++reads_[node.inputs.back()];
    }
  }
  for (const Node& node : graph.nodes) {
    for (const Slot output : node.outputs) producers_[output] = nullptr;
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

std::vector<std::pair<Slot, Slot>> either_way(const Node* node) {
  if (node == nullptr) return {};
  return {{node->inputs[0], node->inputs[1]}, {node->inputs[1], node->inputs[0]}};
}

void replace_patterns(Program& program) { Matcher(program).rewrite(program.graph); }

}  // namespace kiln::detail::onnx
