#include <algorithm>
#include <cctype>

#include "io/onnx/ops/common.hpp"
#include "kiln/linalg/factorizations.hpp"

namespace kiln::detail::onnx {
namespace {

// A product without a sum is not cast down. Rotary embeddings multiply positions by frequencies that way, and
// the file does not say that PyTorch turned its autocast off for it.

AnyTensor multiply(AnyTensor a, AnyTensor b) {
  if (a.rank() > 1 && b.rank() > 1 && a.shape()[-1] == 1 && b.shape()[-2] == 1)
    return std::move(a) * std::move(b);
  cast_alike(a, b);
  return matmul(std::move(a), std::move(b));
}

AnyTensor scaled(AnyTensor x, double factor) { return factor == 1 ? x : like(x, x * factor); }

AnyTensor factor_of(const Call& call, int index, std::string_view transposes) {
  return call.flag(transposes) && call.shape(index).rank() > 1 ? transpose(call[index], -2, -1) : call[index];
}

Results matrix_product(Call& call) {
  if (call.shape(0).rank() > 1 && call.shape(1).rank() > 1)
    call.make_room({call.shape(0)[-2], call.shape(1)[-1]});
  return multiply(call[0], call[1]);
}

Results general_product(Call& call) {
  AnyTensor a = factor_of(call, 0, "transA");
  AnyTensor b = factor_of(call, 1, "transB");

  const double alpha = call.real("alpha", 1);
  const double beta = call.real("beta", 1);
  AnyTensor c = call.has(2) && beta != 0 ? scaled(call[2], beta) : AnyTensor();
  cast_alike(a, b, c);
  if (alpha == 1 && b.rank() == 2 && c.defined() && c.shape() == Shape{b.shape()[1]})
    return linear(std::move(a), transpose(std::move(b), -2, -1), std::move(c));
  AnyTensor y = scaled(matmul(std::move(a), std::move(b)), alpha);
  return c.defined() ? std::move(y) + std::move(c) : y;
}

Results fused_product(Call& call) {
  if (call.flag("transBatchA") || call.flag("transBatchB")) fail("Kiln cannot transpose the batch axes");
  return scaled(multiply(factor_of(call, 0, "transA"), factor_of(call, 1, "transB")), call.real("alpha", 1));
}

/// Each row meets only the matrices that it has picked, so the host sorts the picks by matrix.
Results grouped_product(Call& call) {
  const AnyTensor weights = factor_of(call, 1, "transB");
  const Shape& picks = call.shape(2);
  if (call.shape(0).rank() != 2 || weights.rank() != 3 || picks.rank() != 2 || picks[0] != call.shape(0)[0])
    fail("expected rows [M, K], weights [G, K, N] and indices [M, S], got {}, {} and {}", call.shape(0),
         weights.shape(), picks);
  std::map<std::int64_t, std::int64_t> counts;
  for (const std::int64_t group : call.integers(2)) ++counts[group];
  const Shape shape{picks[0], picks[1], weights.shape()[2]};
  if (counts.empty()) return full(call.executor(), {shape, call.dtype(0)}, 0);
  const AnyTensor order = argsort(reshape(call[2], picks.numel()), 0, false);
  const AnyTensor rows = index_select(call[0], 0, map(Fn::floor_divide, order, picks[1]));
  AnyTensors parts;
  for (std::int64_t first = 0; const auto& [group, count] : counts) {
    if (group < 0) fail("expected groups from 0 on, got {}", group);
    AnyTensor part = multiply(narrow(rows, 0, first, count), select(weights, 0, group));
    parts.push_back(call.has(3) ? part + like(part, select(call[3], 0, group)) : part);
    first += count;
  }
  return reshape(index_select(cat(parts, 0), 0, argsort(order, 0, false)), shape);
}

Results einstein_sum(Call& call) {
  AnyTensors operands = call.all();
  const auto equation = call.attribute<std::string>("equation");
  const std::size_t arrow = equation.find("->");
  const auto is_kept = [&](unsigned char label) {
    return std::isalpha(label) == 0 || equation.find(static_cast<char>(label), arrow) != std::string::npos;
  };
  if (arrow != std::string::npos && std::ranges::all_of(equation, is_kept)) return einsum(equation, operands);
  // The first pass finds the dtype, and the second spreads it.
  for (int pass = 0; pass < 2; ++pass) {
    for (AnyTensor& operand : operands) {
      AnyTensor first = operands[0];
      cast_alike(first, operand);
      operands[0] = std::move(first);
    }
  }
  const DType dtype = operands[0].dtype();
  return cast(einsum(equation, operands), dtype);
}

constexpr Operator table[] = {
    {"MatMul", matrix_product},
    {"Gemm", general_product},
    {"GroupedMatMul", grouped_product},
    {"Einsum", einstein_sum},
    {"Det", [](Call& call) -> Results { return linalg::det(cast_up(call[0])); }},
    {"com.microsoft.FusedMatMul", fused_product},
};

}  // namespace

std::span<const Operator> products_ops() { return table; }

}  // namespace kiln::detail::onnx
