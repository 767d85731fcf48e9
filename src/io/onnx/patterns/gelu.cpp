#include <array>
#include <cmath>
#include <numbers>

#include "io/onnx/ops/common.hpp"
#include "io/onnx/patterns/patterns.hpp"

namespace kiln::detail::onnx {
namespace {

Results run_gelu(Call& call) { return gelu(call[0], call.flag("by_tanh")); }

constexpr Operator gelu_op{"GELU", run_gelu};

/// The coefficients of a polynomial, from the constant one on.
using Cubic = std::array<double, 4>;

/// Multiplies out a value that is a polynomial of x, however the exporter has bracketed it.
class Expansion {
 public:
  Expansion(const Matcher& graph, Slot x) : graph_(graph), x_(x) {}

  bool is(Slot value, const Cubic& wanted) {
    const std::optional<Cubic> found = of(value, 0);
    return found && std::ranges::equal(*found, wanted, [&](double a, double b) {
             return std::abs(a - b) <= 2 * tolerance_ * b;
           });
  }

 private:
  static std::optional<Cubic> product(const std::optional<Cubic>& a, const std::optional<Cubic>& b) {
    if (!a || !b) return std::nullopt;
    Cubic result = {};
    for (std::size_t i = 0; i < 16; ++i) {
      const double term = (*a)[i / 4] * (*b)[i % 4];
      if (term == 0) continue;
      if (i / 4 + i % 4 > 3) return std::nullopt;
      result[i / 4 + i % 4] += term;
    }
    return result;
  }

  std::optional<Cubic> of(Slot value, int depth) {
    if (value == x_) return Cubic{0, 1};
    if (const std::optional<double> number = constant(value)) return Cubic{*number};
    if (depth == 6) return std::nullopt;
    const auto operand = [&](const Node* node, int i) { return of(node->inputs[i], depth + 1); };
    if (const Node* const node = graph_.made_by(value, "Mul", 2))
      return product(operand(node, 0), operand(node, 1));
    if (const Node* const node = graph_.made_by(value, "Div", 2)) {
      const std::optional<double> divisor = constant(node->inputs[1]);
      return divisor ? product(operand(node, 0), Cubic{1 / *divisor}) : std::nullopt;
    }
    if (const Node* const node = graph_.made_by(value, "Pow", 2); node != nullptr && node->inputs[0] == x_) {
      if (graph_.number(node->inputs[1]) == 2) return Cubic{0, 0, 1};
      if (graph_.number(node->inputs[1]) == 3) return Cubic{0, 0, 0, 1};
    }
    const Node* const sum = graph_.made_by(value, "Add", 2);
    std::optional<Cubic> a = sum != nullptr ? operand(sum, 0) : std::nullopt;
    const std::optional<Cubic> b = a ? operand(sum, 1) : std::nullopt;
    if (!a || !b) return std::nullopt;
    std::ranges::transform(*a, *b, a->begin(), std::plus());
    return a;
  }

  std::optional<double> constant(Slot value) {
    tolerance_ = std::max(tolerance_, graph_.tolerance(value));
    return graph_.number(value);
  }

  const Matcher& graph_;
  Slot x_;
  double tolerance_ = 0;
};

/// Matches `gate` as `1 + erf(x / sqrt(2))`, or as the approximation of that by tanh.
std::optional<Node> match_gate(const Matcher& graph, Slot x, Slot gate) {
  const Slot curve = graph.beside_number(gate, "Add", 1);
  const double slope = std::sqrt(2 / std::numbers::pi);
  for (const bool by_tanh : {false, true}) {
    const Node* const node = graph.made_by(curve, by_tanh ? "Tanh" : "Erf");
    const Cubic wanted = by_tanh ? Cubic{0, slope, 0, 0.044715 * slope} : Cubic{0, 1 / std::numbers::sqrt2};
    if (node != nullptr && Expansion(graph, x).is(node->inputs[0], wanted))
      return Node{.op = &gelu_op, .inputs = {x}, .attributes = {{"by_tanh", std::int64_t{by_tanh ? 1 : 0}}}};
  }
  return std::nullopt;
}

/// What `value` is half of, or `absent`.
Slot doubled(const Matcher& graph, Slot value) {
  const Node* const quotient = graph.made_by(value, "Div", 2);
  return quotient != nullptr && graph.is_about(quotient->inputs[1], 2)
             ? quotient->inputs[0]
             : graph.beside_number(value, "Mul", 0.5);
}

}  // namespace

// The half may be taken of x, of the gate or of their product.
std::optional<Node> match_gelu(const Matcher& graph, Slot result) {
  const Slot whole = doubled(graph, result);
  for (const auto& [x, gate] : either_way(graph.made_by(whole != absent ? whole : result, "Mul", 2))) {
    std::optional<Node> node = match_gate(graph, whole != absent ? x : doubled(graph, x), gate);
    if (!node && whole == absent) node = match_gate(graph, x, doubled(graph, gate));
    if (node) return node;
  }
  return std::nullopt;
}

}  // namespace kiln::detail::onnx
