#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "ops/accumulate.hpp"

namespace kiln::detail {
namespace {

AnyTensor as_index(std::string_view op, AnyTensor index) {
  if (index.dtype() != DType::i64 && index.dtype() != DType::i32) {
    fail("{}: expected an i64 or i32 index, got {}", op, index.dtype());
  }
  return cast(std::move(index), DType::i64);
}

AnyTensor at_least_1d(AnyTensor x) { return x.rank() == 0 ? reshape(std::move(x), {1}) : std::move(x); }

/// Checks that `index` is nowhere larger than `shape`, except along `free_axis`.
void require_within(std::string_view op, const Shape& index, const Shape& shape,
                    std::optional<int> free_axis) {
  bool fits = index.rank() == shape.rank();
  for (int axis = 0; fits && axis < shape.rank(); ++axis)
    fits = axis == free_axis || index[axis] <= shape[axis];
  if (!fits) fail("{}: an index of shape {} does not fit in a tensor of shape {}", op, index, shape);
}

/// The corner of `x` that has the sizes of `shape`, except along `free_axis`.
AnyTensor corner(AnyTensor x, const Shape& shape, std::optional<int> free_axis) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis != free_axis) x = slice(std::move(x), axis, 0, shape[axis], 1);
  }
  return x;
}

/// None of x's elements, but still a function of x, whose gradient is then zero and not missing.
AnyTensor none_of(AnyTensor x) { return reshape(slice(at_least_1d(std::move(x)), 0, 0, 0, 1), {0}); }

}  // namespace

AnyTensor cat(std::span<AnyTensor> parts, std::int64_t dim) {
  if (parts.empty()) fail("cat: expected at least one tensor");
  DType dtype = parts[0].dtype();
  for (const AnyTensor& part : parts) dtype = promote_types(dtype, part.dtype());

  // As in PyTorch, a tensor of shape [0] joins with any shape.
  const auto has_own_shape = [](const AnyTensor& part) { return part.shape() != Shape{0}; };
  const auto model = std::ranges::find_if(parts, has_own_shape);
  Shape empty = model != parts.end() ? model->shape() : Shape{0};
  const ops::Concat op{wrap_existing_axis("cat", dim, empty)};
  empty[op.axis] = 0;
  for (AnyTensor& part : parts) {
    if (!has_own_shape(part)) part = reshape(std::move(part), empty);
    part = cast(std::move(part), dtype);
  }
  return std::move(run(parts[0].executor(), op, parts)[0]);
}

AnyTensor stack(std::span<AnyTensor> parts, std::int64_t dim) {
  if (parts.empty()) fail("stack: expected at least one tensor");
  const Shape shape = parts[0].shape();
  const int axis = wrap_new_axis("stack", dim, shape);
  for (AnyTensor& part : parts) {
    if (part.shape() != shape) fail("stack: shapes differ: {} and {}", shape, part.shape());
    part = unsqueeze(std::move(part), axis);
  }
  return cat(parts, axis);
}

AnyTensor gather(AnyTensor x, std::int64_t dim, AnyTensor index) {
  const int axis = wrap_axis("gather", dim, x.shape());
  const Shape shape = index.shape();
  x = at_least_1d(std::move(x));
  index = at_least_1d(as_index("gather", std::move(index)));
  if (shape.numel() == 0) return reshape(none_of(std::move(x)), shape);
  require_within("gather", index.shape(), x.shape(), axis);
  x = corner(std::move(x), index.shape(), axis);
  return reshape(run(ops::Gather{axis}, std::move(x), std::move(index)), shape);
}

AnyTensor index_select(AnyTensor x, std::int64_t dim, AnyTensor index) {
  const int axis = wrap_axis("index_select", dim, x.shape());
  if (index.rank() > 1) fail("index_select: expected an index with at most one axis, got {}", index.shape());
  if (x.rank() == 0) {
    const std::int64_t count = index.shape().numel();
    if (count != 1) fail("index_select: a tensor without axes takes one index, got {}", count);
    return reshape(index_select(at_least_1d(std::move(x)), 0, std::move(index)), {});
  }

  Shape shape = x.shape();
  shape[axis] = index.shape().numel();
  Shape line = shape;
  for (int other = 0; other < line.rank(); ++other) line[other] = other == axis ? shape[axis] : 1;
  index = expand(reshape(as_index("index_select", std::move(index)), line), shape);
  return run(ops::Gather{axis, "index_select"}, std::move(x), std::move(index));
}

AnyTensor scatter_add(AnyTensor x, std::int64_t dim, AnyTensor index, AnyTensor source) {
  const int axis = wrap_axis("scatter_add", dim, x.shape());
  index = at_least_1d(as_index("scatter_add", std::move(index)));
  if (index.shape().numel() == 0) {
    const Shape whole = x.shape();
    return reshape(run(ops::ScatterAdd{}, flatten(std::move(x), 0, -1), none_of(std::move(index)),
                       none_of(std::move(source))),
                   whole);
  }
  if (x.rank() == 0)
    return reshape(scatter_add(at_least_1d(std::move(x)), 0, std::move(index), std::move(source)), {});

  source = at_least_1d(std::move(source));
  const Shape shape = index.shape();
  require_within("scatter_add", shape, x.shape(), axis);
  require_within("scatter_add", shape, source.shape(), std::nullopt);

  // An index that is smaller than x along another axis touches only x's start there.
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis || shape[other] == x.shape()[other]) continue;
    AnyTensor part =
        scatter_add(slice(x, other, 0, shape[other], 1), axis, std::move(index), std::move(source));
    return slice_scatter(std::move(x), std::move(part), other, 0, shape[other], 1);
  }
  return accumulate(ops::ScatterAdd{axis}, std::move(x), std::move(index),
                    corner(std::move(source), shape, std::nullopt));
}

}  // namespace kiln::detail
