#include "functions/matmul.hpp"
#include "io/onnx/ops/common.hpp"
#include "io/onnx/patterns/patterns.hpp"

namespace kiln::detail::onnx {
namespace {

Results run_linear(Call& call) {
  if (call.shape(0).rank() < 1 || call.shape(2).rank() != 1 ||
      call.shape(1) != Shape{call.shape(0)[-1], call.shape(2)[0]})
    return {};
  AnyTensor x = call[0];
  AnyTensor weight = call[1];
  AnyTensor bias = call[2];
  cast_alike(x, weight, bias);
  return multiply_rows(std::move(x), std::move(weight), std::move(bias));
}

/// The inputs are x, its shape with one batch axis, and the result's shape.
Results run_matrix_transpose(Call& call) {
  const Shape& shape = call.shape(0);
  const Shape merged = call.integers(1);
  if (shape.rank() < 2 || merged.rank() != 3 || merged[1] != shape[-2] || merged[2] != shape[-1]) return {};
  AnyTensor y = transpose(call[0], -2, -1);
  return y.shape() == Shape(call.integers(2)) ? y : Results();
}

constexpr Operator linear_op{"the linear layer", run_linear};
constexpr Operator matrix_transpose_op{"the transpose", run_matrix_transpose};

}  // namespace

std::optional<Node> match_linear(const Matcher& graph, Slot result) {
  for (const auto& [product, bias] : either_way(graph.made_by(result, "Add", 2))) {
    const Node* const node = graph.made_by(product, "MatMul", 2);
    if (node != nullptr && graph.is_weight(bias))
      return Node{.op = &linear_op, .inputs = {node->inputs[0], node->inputs[1], bias}};
  }
  return std::nullopt;
}

// PyTorch transposes attention's keys by way of three axes, and merging the heads with the batch would copy
// them.
std::optional<Node> match_matrix_transpose(const Matcher& graph, Slot result) {
  const Node* const last = graph.made_by(result, "Reshape", 2);
  const Node* const swap = last != nullptr ? graph.made_by(last->inputs[0], "Transpose") : nullptr;
  if (swap == nullptr || graph.list(*swap, "perm", 1) != Integers{0, 2, 1}) return std::nullopt;
  const Node* const first = graph.made_by(swap->inputs[0], "Reshape", 2);
  if (first == nullptr) return std::nullopt;
  return Node{.op = &matrix_transpose_op, .inputs = {first->inputs[0], first->inputs[1], last->inputs[1]}};
}

}  // namespace kiln::detail::onnx
