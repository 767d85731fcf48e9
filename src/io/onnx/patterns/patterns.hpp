#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "io/onnx/program.hpp"

// Exporters spell big ops out in small ones, and patterns find them again. Shapes are unknown until a run, so
// the new node keeps the old ones as its definition, and falls back on that if its inputs turn out not to
// suit.
namespace kiln::detail::onnx {

/// What a pattern may ask about the graph that it looks at.
class Matcher {
 public:
  explicit Matcher(const Program& program);

  /// The node that makes `slot`, if it is this op with at least `inputs` inputs.
  const Node* made_by(Slot slot, std::string_view op, std::size_t inputs = 1) const;
  /// The value of a constant that is a single number.
  std::optional<double> number(Slot slot) const;
  /// The relative error that rounding to the constant's dtype explains.
  double tolerance(Slot slot) const;
  bool is_about(Slot slot, double wanted) const;
  /// The other operand, if `slot` is the commutative `op` of it and about `wanted`. Otherwise `absent`.
  Slot beside_number(Slot slot, std::string_view op, double wanted) const;
  /// The node's attribute, or else its input if that is a constant.
  std::optional<std::vector<std::int64_t>> list(const Node& node, std::string_view name,
                                                std::size_t input) const;

  /// Whether the value comes from constants and shapes alone.
  bool is_static(Slot slot) const { return is_static_[slot]; }
  /// Whether the value is a parameter, a buffer or a constant.
  bool is_weight(Slot slot) const { return is_weight_[slot]; }
  bool is_read_once(Slot slot) const { return reads_[slot] == 1; }

  void rewrite(Graph& graph);

 private:
  /// Replaces `root` and the nodes between it and the inputs of `fused`, unless others read those.
  bool replace(Node& root, Node fused);

  const Program& program_;
  std::vector<bool> is_static_;
  std::vector<bool> is_weight_;
  std::vector<std::size_t> reads_;
  /// Only the nodes of the graph that is being rewritten are here.
  std::vector<Node*> producers_;
};

/// Both orders of a commutative node's operands, or none for a null node.
std::vector<std::pair<Slot, Slot>> either_way(const Node* node);

// A pattern returns a node, without outputs, that computes what `result` holds.
std::optional<Node> match_angle(const Matcher& graph, Slot result);
std::optional<Node> match_attention(const Matcher& graph, Slot result);
std::optional<Node> match_gelu(const Matcher& graph, Slot result);
std::optional<Node> match_linear(const Matcher& graph, Slot result);
std::optional<Node> match_matrix_transpose(const Matcher& graph, Slot result);
std::optional<Node> match_norm(const Matcher& graph, Slot result);

void replace_patterns(Program& program);

}  // namespace kiln::detail::onnx
