#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

Shape batch_of(const AnyTensor& matrices) { return sub_shape(matrices.shape(), 0, matrices.rank() - 2); }

/// `a @ b + addend` for a matrix b, with a's leading axes folded into its rows. One large product is faster
/// than many small ones, and b's gradient needs no sum over the batch.
AnyTensor multiply_rows(AnyTensor a, AnyTensor b, AnyTensor addend) {
  Shape shape = sub_shape(a.shape(), 0, a.rank() - 1);
  a = reshape(std::move(a), {shape.numel(), b.shape()[0]});
  shape.push_back(b.shape()[1]);
  // The sum comes after the reshape, so that the addend's gradient can fuse with what computes the result's.
  AnyTensor product = reshape(run(ops::Matmul{}, std::move(a), std::move(b)), shape);
  return addend.defined() ? std::move(product) + std::move(addend) : product;
}

}  // namespace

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

  const std::optional<Shape> batch = broadcast_shapes(batch_of(a), batch_of(b));
  if (!batch) fail("matmul: batch sizes do not broadcast: {} and {}", left, right);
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
