#include "io/onnx/ops/common.hpp"
#include "io/onnx/patterns/patterns.hpp"

namespace kiln::detail::onnx {
namespace {

Results run_angle(Call& call) {
  if (!is_floating(call.dtype(0))) return {};
  const AnyTensor y = call[0];
  const AnyTensor x = call[1];
  return map(Fn::atan, y / where(both(equal(x, 0), equal(y, 0)), 1, x));
}

constexpr Operator angle_op{"the angle", run_angle};

}  // namespace

// PyTorch spells `atan2` and `angle` with `atan(y / x)`, which is NaN at the origin where those give zero.
// Other runtimes escape that in a silent spectrum only through their rounding errors.
std::optional<Node> match_angle(const Matcher& graph, Slot result) {
  const Node* const arc = graph.made_by(result, "Atan");
  const Node* const quotient = arc != nullptr ? graph.made_by(arc->inputs[0], "Div", 2) : nullptr;
  if (quotient == nullptr) return std::nullopt;
  return Node{.op = &angle_op, .inputs = {quotient->inputs[0], quotient->inputs[1]}};
}

}  // namespace kiln::detail::onnx
