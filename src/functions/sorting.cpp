#include <utility>

#include "core/fail.hpp"
#include "kiln/ops/reductions.hpp"
#include "ops/along_axis.hpp"

namespace kiln::detail {
namespace {

/// The elements at `indices` along `axis`, and the indices, both in `shape`. Ties do not share gradients.
Picked pick(std::string_view op, AnyTensor x, int axis, AnyTensor indices, const Shape& shape) {
  AnyTensor values = run(ops::Gather{axis, op, true}, std::move(x), indices);
  return {reshape(std::move(values), shape), reshape(std::move(indices), shape)};
}

}  // namespace

Picked extreme(AnyTensor x, std::int64_t dim, bool keepdim, bool largest) {
  using Kind = ops::Reduce::Kind;
  const std::string_view op = largest ? "max" : "min";
  const AxisSet axes = axis_set(op, dim, x.shape());
  const int axis = wrap_axis(op, dim, x.shape());
  if (count_along(x.shape(), axes) == 0) fail("{}: cannot reduce an empty axis of {}", op, x.shape());
  const Shape shape = keepdim ? collapse_axes(x.shape(), axes) : drop_axes(x.shape(), axes);
  x = at_least_1d(std::move(x));
  AnyTensor indices = reduce(largest ? Kind::argmax : Kind::argmin, x, axis, true);
  return pick(op, std::move(x), axis, std::move(indices), shape);
}

AnyTensor scan(ops::Scan::Kind kind, AnyTensor x, std::int64_t dim) {
  const Shape shape = x.shape();
  const ops::Scan op{kind, wrap_axis(ops::name(ops::Scan{kind}), dim, shape)};
  if (!is_floating(real_type(x.dtype()))) x = cast(std::move(x), DType::i64);
  return reshape(run(op, at_least_1d(std::move(x))), shape);
}

AnyTensor argsort(AnyTensor x, std::int64_t dim, bool descending) {
  const Shape shape = x.shape();
  const int axis = wrap_axis("argsort", dim, shape);
  x = at_least_1d(std::move(x));
  const ops::Argsort op{axis, x.shape()[axis], descending};
  return reshape(run(op, std::move(x)), shape);
}

Picked sort(AnyTensor x, std::optional<std::int64_t> k, std::int64_t dim, bool descending) {
  const std::string_view op = k ? "topk" : "sort";
  const Shape whole = x.shape();
  const int axis = wrap_axis(op, dim, whole);
  x = at_least_1d(std::move(x));
  const std::int64_t length = x.shape()[axis];
  if (k && (*k < 0 || *k > length))
    fail("topk: expected a k from 0 to {} for axis {} of {}, got {}", length, axis, whole, *k);
  AnyTensor indices = run(ops::Argsort{axis, k.value_or(length), descending}, x);
  const Shape shape = whole.rank() == 0 && k != 0 ? whole : indices.shape();
  return pick(op, std::move(x), axis, std::move(indices), shape);
}

}  // namespace kiln::detail
