#include "functions/matmul.hpp"

#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/core/layout.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

Shape batch_of(const AnyTensor& matrices) { return sub_shape(matrices.shape(), 0, matrices.rank() - 2); }

AnyTensor with_rank(AnyTensor x, int rank) {
  while (x.rank() < rank) x = unsqueeze(std::move(x), 0);
  return x;
}

/// A batched matmul of operands of equal rank. Batch axes that only `a` has are folded into its rows, and
/// those that only `b` has into its columns.
AnyTensor multiply_folded(AnyTensor a, AnyTensor b) {
  const Shape left = a.shape();
  const Shape right = b.shape();
  const int rows = left.rank() - 2;
  const int columns = rows + 1;
  AxisOrder shared;
  AxisOrder of_a;
  AxisOrder of_b;
  for (int axis = 0; axis < rows; ++axis)
    (right[axis] == 1 ? of_a : left[axis] == 1 ? of_b : shared).push_back(axis);
  const auto joined = [](std::initializer_list<AxisOrder> parts) {
    AxisOrder order;
    for (const AxisOrder& part : parts) {
      for (const auto axis : part) order.push_back(axis);
    }
    return order;
  };
  const auto sizes = [](const Shape& shape, const AxisOrder& axes) {
    Shape picked;
    for (const auto axis : axes) picked.push_back(shape[static_cast<int>(axis)]);
    return picked;
  };
  of_a.push_back(rows);
  of_b.push_back(columns);
  const Shape batch = sizes(left, shared);
  const Shape of_rows = sizes(left, of_a);
  const Shape of_columns = sizes(right, of_b);
  const AxisOrder order = joined({shared, of_a, of_b});
  // Each operand has size 1 along the other's own axes, and its inner axis in the place of the other's last.
  AnyTensor product = run(
      ops::Matmul{}, reshape(permute(std::move(a), order), concat_shapes(batch, {of_rows.numel(), left[-1]})),
      reshape(permute(std::move(b), order), concat_shapes(batch, {left[-1], of_columns.numel()})));
  AxisOrder back = order;
  for (int place = 0; place <= columns; ++place) back[static_cast<int>(order[place])] = place;
  return permute(reshape(std::move(product), concat_shapes(concat_shapes(batch, of_rows), of_columns)), back);
}

}  // namespace

AnyTensor multiply_rows(AnyTensor a, AnyTensor b, AnyTensor addend) {
  Shape shape = sub_shape(a.shape(), 0, a.rank() - 1);
  a = reshape(std::move(a), {shape.numel(), b.shape()[0]});
  shape.push_back(b.shape()[1]);
  // In a half type the product alone would be rounded, and might overflow where the sum does not.
  if (addend.defined() && is_half(a.dtype()) && !b.is_encoded())
    return run(ops::Linear{shape}, std::move(a), std::move(b), std::move(addend));
  // Add after the reshape, so that the addend's gradient fuses with the ops that compute the result's.
  AnyTensor product = reshape(run(ops::Matmul{}, std::move(a), std::move(b)), shape);
  return addend.defined() ? std::move(product) + std::move(addend) : product;
}

AnyTensor matmul(AnyTensor a, AnyTensor b) {
  const Shape left = a.shape();
  const Shape right = b.shape();
  if (left.rank() == 0 || right.rank() == 0)
    fail("matmul: both tensors need an axis, got {} and {}", left, right);
  if (left[-1] != right[right.rank() == 1 ? -1 : -2])
    fail("matmul: inner sizes differ: {} and {}", left, right);

  if (right.rank() == 1) return squeeze(matmul(std::move(a), unsqueeze(std::move(b), 1)), -1);
  if (right.rank() == 2) return multiply_rows(std::move(a), std::move(b), {});
  if (left.rank() == 1) return squeeze(matmul(unsqueeze(std::move(a), 0), std::move(b)), -2);

  const std::optional<Shape> batch = try_broadcast(batch_of(a), batch_of(b));
  if (!batch) fail("matmul: batch sizes do not broadcast: {} and {}", left, right);
  // Folding may copy b, and its permuted result may be copied later, so it pays only for a small b.
  if (batch->numel() > batch_of(b).numel() && right.numel() <= left.numel()) {
    const int rank = batch->rank() + 2;
    return multiply_folded(with_rank(std::move(a), rank), with_rank(std::move(b), rank));
  }
  return run(ops::Matmul{}, expand(std::move(a), concat_shapes(*batch, {left[-2], left[-1]})),
             expand(std::move(b), concat_shapes(*batch, {right[-2], right[-1]})));
}

AnyTensor linear(AnyTensor x, AnyTensor weight, AnyTensor bias) {
  if (x.rank() == 0 || weight.rank() == 0 || weight.rank() > 2 || x.shape()[-1] != weight.shape()[-1]) {
    fail("linear: expected an input [..., in] and a weight [out, in], got {} and {}", x.shape(),
         weight.shape());
  }
  if (x.dtype() != weight.dtype())
    fail("linear: the input is {} but the weight is {}", x.dtype(), weight.dtype());
  const Shape outputs = sub_shape(weight.shape(), 0, weight.rank() - 1);
  const Shape shape = concat_shapes(sub_shape(x.shape(), 0, x.rank() - 1), outputs);
  if (bias.defined() && (!broadcasts_to(bias.shape(), shape) || bias.dtype() != weight.dtype())) {
    fail("linear: expected a {} bias of shape {}, got a {} one of shape {}", weight.dtype(), outputs,
         bias.dtype(), bias.shape());
  }
  if (weight.rank() == 2 && (!bias.defined() || bias.rank() <= 1))
    return multiply_rows(std::move(x), transpose(std::move(weight), 0, 1), std::move(bias));
  AnyTensor product = matmul(std::move(x), transpose(std::move(weight), 0, -1));
  return bias.defined() ? std::move(product) + std::move(bias) : product;
}

}  // namespace kiln::detail
