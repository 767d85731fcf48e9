#include "kiln/array/products.hpp"

#include <algorithm>

#include "kiln/array/arranging.hpp"
#include "kiln/core/layout.hpp"
#include "ops/complex.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {

AnyTensor product_of_ranks(std::string_view op, const AnyTensor& a, const AnyTensor& b, int rank_a,
                           int rank_b) {
  if (a.rank() != rank_a || b.rank() != rank_b || (rank_a == 3 && a.shape()[0] != b.shape()[0]))
    fail("{}: expected tensors of {} and {} axes that do not broadcast, got {} and {}", op, rank_a, rank_b,
         a.shape(), b.shape());
  return matmul(cast_down(a), cast_down(b));
}

AnyTensor dot_product(const AnyTensor& a, const AnyTensor& b, bool conjugates) {
  if (a.rank() != 1 || a.spec() != b.spec())
    fail("dot: expected two vectors of one size and dtype, got {} {} and {} {}", a.dtype(), a.shape(),
         b.dtype(), b.shape());
  return cast(sum(widen(conjugates ? conj(a) : a) * widen(b)), a.dtype());
}

AnyTensor add_scaled(const AnyTensor& x, const AnyTensor& product, Scalar beta, Scalar alpha) {
  if (!broadcasts_to(x.shape(), product.shape()))
    fail("addmm: {} does not broadcast to the product's shape {}", x.shape(), product.shape());
  const AnyTensor addend =
      cast_down(beta.real() == 0 ? masked_fill(x, full(x.executor(), {{}, DType::boolean}, true), 0) : x);
  return combine_scaled(Fn::add, beta.real() == 1 ? addend : addend * beta, product, alpha);
}

AnyTensor contract(const AnyTensor& a, const AnyTensor& b, const Axes& dims_a, const Axes& dims_b) {
  if (dims_a.rank() != dims_b.rank())
    fail("tensordot: expected equally many axes, got {} and {}", dims_a, dims_b);
  const int count = dims_a.rank();
  Axes ends;
  for (int i = -count; i < 0; ++i) ends.push_back(i);
  const AnyTensor left = movedim(a, dims_a, ends);
  const AnyTensor right = movedim(b, dims_b, row_major(count));
  const std::optional<Shape> shared = count > std::min(a.rank(), b.rank())
                                          ? std::nullopt
                                          : try_broadcast(sub_shape(left.shape(), a.rank() - count, a.rank()),
                                                          sub_shape(right.shape(), 0, count));
  if (!shared)
    fail("tensordot: the axes {} of {} and {} of {} differ in size", dims_a, a.shape(), dims_b, b.shape());
  const Shape rows = sub_shape(left.shape(), 0, a.rank() - count);
  const Shape columns = sub_shape(right.shape(), count, b.rank());
  return reshape(
      matmul(cast_down(reshape(expand(left, concat_shapes(rows, *shared)), {rows.numel(), shared->numel()})),
             cast_down(reshape(expand(right, concat_shapes(*shared, columns)),
                               {shared->numel(), columns.numel()}))),
      concat_shapes(rows, columns));
}

AnyTensor contract_ends(const AnyTensor& a, const AnyTensor& b, std::int64_t dims) {
  if (dims < 0 || dims > std::min(a.rank(), b.rank()))
    fail("tensordot: cannot sum over {} axes of {} and {}", dims, a.shape(), b.shape());
  return contract(a, b, sub_shape(row_major(a.rank()), a.rank() - static_cast<int>(dims), a.rank()),
                  row_major(static_cast<int>(dims)));
}

AnyTensor inner(const AnyTensor& a, const AnyTensor& b) {
  if (a.rank() == 0 || b.rank() == 0) return a * b;
  if (a.shape()[-1] != b.shape()[-1]) fail("inner: the last axes of {} and {} differ", a.shape(), b.shape());
  return contract(a, b, -1, -1);
}

AnyTensor kron(const AnyTensor& a, const AnyTensor& b) {
  Shape left;
  Shape right;
  Shape shape;
  for (int axis = -std::max(a.rank(), b.rank()); axis < 0; ++axis) {
    const std::int64_t outer = -axis > a.rank() ? 1 : a.shape()[axis];
    const std::int64_t within = -axis > b.rank() ? 1 : b.shape()[axis];
    left = concat_shapes(left, {outer, 1});
    right = concat_shapes(right, {1, within});
    shape.push_back(outer * within);
  }
  return reshape(reshape(a, left) * reshape(b, right), shape);
}

AnyTensor cross(const AnyTensor& a, const AnyTensor& b, std::int64_t dim) {
  const Shape shape = shared_shape("cross", a.shape(), b.shape());
  const int axis = wrap_existing_axis("cross", dim, shape) - shape.rank();
  if (-axis > std::min(a.rank(), b.rank()) || a.shape()[axis] != 3 || b.shape()[axis] != 3)
    fail("cross: expected the size 3 along axis {}, got {} and {}", dim, a.shape(), b.shape());
  const auto component = [&](int i, int j) {
    const auto at = [&](const AnyTensor& x, int k) { return widen(slice(x, axis, k, k + 1, 1)); };
    return cast(at(a, i) * at(b, j) - at(a, j) * at(b, i), promote_types(a.dtype(), b.dtype()));
  };
  return joined({component(1, 2), component(2, 0), component(0, 1)}, axis);
}

AnyTensor trace_of(const AnyTensor& x) {
  if (x.rank() != 2) fail("trace: expected a matrix, got {}", x.shape());
  return sum(diagonal(x, 0, 0, 1));
}

}  // namespace kiln::detail
