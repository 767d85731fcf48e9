#include "io/onnx/ops/common.hpp"
#include "io/onnx/patterns/patterns.hpp"

namespace kiln::detail::onnx {
namespace {

/// The inputs are x, and optionally a weight and a bias.
Results run_norm(Call& call) {
  const int rank = call.shape(0).rank();
  const Axes axes = call.integers("axes");
  const int first = rank - axes.rank();
  const AxisSet set = axis_set("axes", axes, call.shape(0));
  for (int axis = 0; axis < rank; ++axis) {
    if (set.contains(axis) != (axis >= first)) return {};
  }
  if (first < 0 || !is_floating(call.dtype(0)) || call.shape(0).numel() == 0) return {};
  return normalize_from(call[0], first, call.flag("centres"), call.real("epsilon", 0), call.optional(1),
                        call.optional(2));
}

constexpr Operator norm_op{"the norm", run_norm};

struct Mean {
  Slot of;
  Integers axes;

  friend bool operator==(const Mean&, const Mean&) = default;
};

std::optional<Mean> match_mean(const Matcher& graph, Slot value) {
  const Node* const node = graph.made_by(value, "ReduceMean");
  if (node == nullptr || node->integer("keepdims", 1) == 0) return std::nullopt;
  std::optional<Integers> axes = graph.list(*node, "axes", 1);
  return axes && !axes->empty() ? std::optional(Mean{node->inputs[0], *std::move(axes)}) : std::nullopt;
}

/// Matches `x - mean(x)`, and returns that mean.
std::optional<Mean> match_centring(const Matcher& graph, Slot value) {
  const Node* const difference = graph.made_by(value, "Sub", 2);
  std::optional<Mean> mean = difference != nullptr ? match_mean(graph, difference->inputs[1]) : std::nullopt;
  return mean && mean->of == difference->inputs[0] ? mean : std::nullopt;
}

// Each of these returns the operand, or `absent`.

Slot raised(const Matcher& graph, Slot value, double exponent) {
  const Node* const power = graph.made_by(value, "Pow", 2);
  return power != nullptr && graph.number(power->inputs[1]) == exponent ? power->inputs[0] : absent;
}

Slot squared(const Matcher& graph, Slot value) {
  const Node* const product = graph.made_by(value, "Mul", 2);
  return product != nullptr && product->inputs[0] == product->inputs[1] ? product->inputs[0]
                                                                        : raised(graph, value, 2);
}

Slot under_root(const Matcher& graph, Slot value) {
  const Node* const root = graph.made_by(value, "Sqrt");
  return root != nullptr ? root->inputs[0] : raised(graph, value, 0.5);
}

Slot under_inverse_root(const Matcher& graph, Slot value) {
  if (const Node* const inverse = graph.made_by(value, "Reciprocal"))
    return under_root(graph, inverse->inputs[0]);
  const Node* const quotient = graph.made_by(value, "Div", 2);
  return quotient != nullptr && graph.number(quotient->inputs[0]) == 1
             ? under_root(graph, quotient->inputs[1])
             : raised(graph, value, -0.5);
}

/// Matches `x / sqrt(radicand)` as a norm without weights.
std::optional<Node> match_quotient(const Matcher& graph, Slot x, Slot radicand) {
  for (const auto& [mean_square, constant] : either_way(graph.made_by(radicand, "Add", 2))) {
    const std::optional<double> epsilon = graph.number(constant);
    const std::optional<Mean> mean = match_mean(graph, mean_square);
    if (!epsilon || !mean) continue;
    const Slot deviation = squared(graph, mean->of);
    const std::optional<Mean> centre = match_centring(graph, x);
    const bool centres = centre && centre->axes == mean->axes && centre == match_centring(graph, deviation);
    if (!centres && deviation != x) continue;
    return Node{.op = &norm_op,
                .inputs = {centres ? centre->of : x, absent, absent},
                .attributes = {
                    {"axes", mean->axes}, {"epsilon", *epsilon}, {"centres", std::int64_t{centres ? 1 : 0}}}};
  }
  return std::nullopt;
}

std::optional<Node> match_plain(const Matcher& graph, Slot result) {
  if (const Node* const quotient = graph.made_by(result, "Div", 2))
    return match_quotient(graph, quotient->inputs[0], under_root(graph, quotient->inputs[1]));
  for (const auto& [x, factor] : either_way(graph.made_by(result, "Mul", 2))) {
    if (std::optional<Node> node = match_quotient(graph, x, under_inverse_root(graph, factor))) return node;
  }
  return std::nullopt;
}

/// Matches `op` of a weight and of what `inner` matches, or else just the latter.
std::optional<Node> match_with(const Matcher& graph, Slot result, std::string_view op, int input,
                               const auto& inner) {
  for (const auto& [rest, weight] : either_way(graph.made_by(result, op, 2))) {
    if (std::optional<Node> node = graph.is_weight(weight) ? inner(graph, rest) : std::nullopt) {
      node->inputs[input] = weight;
      return node;
    }
  }
  return inner(graph, result);
}

}  // namespace

std::optional<Node> match_norm(const Matcher& graph, Slot result) {
  return match_with(graph, result, "Add", 2, [](const Matcher& same, Slot scaled) {
    return match_with(same, scaled, "Mul", 1, match_plain);
  });
}

}  // namespace kiln::detail::onnx
