#include "kiln/array/placing.hpp"

#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

/// An index of positions along `axis` as that of a scatter into x.
AnyTensor line_index(std::string_view op, const AnyTensor& x, int axis, const AnyTensor& index) {
  if (index.rank() > 1) fail("{}: expected an index with at most one axis, got {}", op, index.shape());
  return spread_index(as_index(op, index), x.shape(), axis);
}

AnyTensor line_source(std::string_view op, const AnyTensor& x, const AnyTensor& index,
                      const AnyTensor& given) {
  AnyTensor source = at_least_1d(given);
  if (source.spec() != TensorSpec{index.shape(), x.dtype()})
    fail("{}: expected a {} source of shape {}, got a {} one of shape {}", op, x.dtype(), index.shape(),
         given.dtype(), given.shape());
  return source;
}

}  // namespace

AnyTensor take(const AnyTensor& x, const AnyTensor& index) {
  return reshape(
      gather_lines({0, "take"}, flatten(x, 0, -1), from_start(as_index("take", index), x.shape().numel())),
      index.shape());
}

AnyTensor take_along_dim(const AnyTensor& x, const AnyTensor& indices, std::optional<std::int64_t> dim) {
  if (!dim) return take(x, flatten(indices, 0, -1));
  if (x.rank() != indices.rank())
    fail("take_along_dim: expected equal ranks, got {} and {}", x.shape(), indices.shape());
  const int axis = wrap_axis("take_along_dim", *dim, x.shape());
  if (x.rank() == 0) return take(x, indices);
  const Shape lines =
      shared_shape("take_along_dim", with_size(x.shape(), axis, 1), with_size(indices.shape(), axis, 1));
  const AnyTensor positions = from_start(as_index("take_along_dim", indices), x.shape()[axis]);
  return run(ops::Gather{axis, "take_along_dim"}, expand(x, with_size(lines, axis, -1)),
             expand(positions, with_size(lines, axis, -1)));
}

AnyTensor index_copy(const AnyTensor& x, std::int64_t dim, const AnyTensor& index, const AnyTensor& source) {
  constexpr std::string_view op = "index_copy";
  const int axis = wrap_axis(op, dim, x.shape());
  const AnyTensor target = at_least_1d(x);
  const AnyTensor spread = line_index(op, target, axis, index);
  return reshape(run(ops::Scatter{axis, op}, target, spread, line_source(op, x, spread, source)), x.shape());
}

AnyTensor index_fill(const AnyTensor& x, std::int64_t dim, const AnyTensor& index, const Operand& value) {
  constexpr std::string_view op = "index_fill";
  const int axis = wrap_axis(op, dim, x.shape());
  const AnyTensor target = at_least_1d(x);
  const std::int64_t size = target.shape()[axis];
  const AnyTensor none = full(x.executor(), {line_shape(target.rank(), axis, size), DType::i32}, 0);
  const AnyTensor spread = from_start(line_index(op, none, axis, index), size);
  const AnyTensor hits = run(ops::ScatterAdd{axis, op}, none, spread, full_like(none, 1, spread.shape()));
  return reshape(masked_fill(target, hits > 0, value), x.shape());
}

AnyTensor masked_scatter(const AnyTensor& x, const AnyTensor& mask, const AnyTensor& source) {
  if (mask.dtype() != DType::boolean) fail("masked_scatter: expected a bool mask, got {}", mask.dtype());
  if (source.dtype() != x.dtype())
    fail("masked_scatter: dtypes differ: {} and {}", x.dtype(), source.dtype());
  const Shape shape = shared_shape("masked_scatter", x.shape(), mask.shape());
  const AnyTensor is_set = flatten(expand(mask, shape), 0, -1);
  // Position 0 holds a filler, so that an empty source serves a mask that is all false.
  const AnyTensor values = joined({full_like(x, 0, Shape{1}), flatten(source, 0, -1)}, 0);
  const ops::Gather op{.caller = "masked_scatter", .complaint = "the source has too few elements"};
  return where(mask, reshape(run(op, values, cumsum(is_set, 0)), shape), x);
}

AnyTensor index_reduce(const AnyTensor& x, std::int64_t dim, const AnyTensor& index, const AnyTensor& source,
                       ScatterReduction reduce, bool include_self) {
  constexpr std::string_view op = "index_reduce";
  const AnyTensor spread = line_index(op, at_least_1d(x), wrap_axis(op, dim, x.shape()), index);
  return scatter_reduce(x, dim, spread, line_source(op, x, spread, source), reduce, include_self);
}

}  // namespace kiln::detail
