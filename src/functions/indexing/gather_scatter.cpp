#include "kiln/ops/indexing.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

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

AnyTensor put(const ops::ScatterAdd& op, AnyTensor x, AnyTensor index, AnyTensor source) {
  return accumulate(op, std::move(x), std::move(index), std::move(source));
}

AnyTensor put(const ops::Scatter& op, AnyTensor x, AnyTensor index, AnyTensor source) {
  return run(op, std::move(x), std::move(index), std::move(source));
}

/// PyTorch's rules for `scatter` and `scatter_add`.
template <class Op>
AnyTensor scatter_with(AnyTensor x, std::int64_t dim, AnyTensor index, AnyTensor source) {
  const Shape whole = x.shape();
  const std::string_view name = Op{}.caller;
  const int axis = wrap_axis(name, dim, whole);
  x = at_least_1d(std::move(x));
  index = at_least_1d(as_index(name, std::move(index)));
  const Shape shape = index.shape();
  if (shape.numel() == 0) {
    return reshape(
        run(Op{}, flatten(std::move(x), 0, -1), none_of(std::move(index)), none_of(std::move(source))),
        whole);
  }
  source = at_least_1d(std::move(source));
  require_within(name, shape, x.shape(), axis);
  require_within(name, shape, source.shape(), std::nullopt);

  // An index that is smaller than x along another axis touches only x's start there.
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis || shape[other] == x.shape()[other]) continue;
    AnyTensor part =
        scatter_with<Op>(slice(x, other, 0, shape[other], 1), axis, std::move(index), std::move(source));
    return slice_scatter(std::move(x), std::move(part), other, 0, shape[other], 1);
  }
  source = corner(std::move(source), shape, std::nullopt);
  return reshape(put(Op{axis}, std::move(x), std::move(index), std::move(source)), whole);
}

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

  return gather_lines({axis, "index_select"}, std::move(x), as_index("index_select", std::move(index)));
}

AnyTensor scatter_add(AnyTensor x, std::int64_t dim, AnyTensor index, AnyTensor source) {
  return scatter_with<ops::ScatterAdd>(std::move(x), dim, std::move(index), std::move(source));
}

AnyTensor scatter(AnyTensor x, std::int64_t dim, AnyTensor index, Operand source) {
  if (source.scalar) {
    if (!fits(*source.scalar, x.dtype()))
      fail("scatter: {} does not fit in {}", source.scalar->real(), x.dtype());
    source.tensor = expand(full(x.executor(), {{}, x.dtype()}, *source.scalar), index.shape());
  }
  return scatter_with<ops::Scatter>(std::move(x), dim, std::move(index), std::move(source.tensor));
}

AnyTensor index_add(AnyTensor x, std::int64_t dim, AnyTensor index, AnyTensor source, Scalar alpha) {
  const Shape whole = x.shape();
  const int axis = wrap_axis("index_add", dim, whole);
  if (index.rank() > 1) fail("index_add: expected an index with at most one axis, got {}", index.shape());
  x = at_least_1d(std::move(x));
  index = spread_index(as_index("index_add", std::move(index)), x.shape(), axis);
  source = at_least_1d(std::move(source));
  if (source.spec() != TensorSpec{index.shape(), x.dtype()}) {
    fail("index_add: expected a {} source of shape {}, got a {} one of shape {}", x.dtype(), index.shape(),
         source.dtype(), source.shape());
  }
  if (alpha.dtype() == DType::f64 && !is_floating(real_type(x.dtype())))
    fail("index_add: {} tensors need an integer alpha, got {:#}", x.dtype(), alpha.real());
  if (alpha.real() != 1) source = cast(std::move(source) * alpha, x.dtype());
  return reshape(accumulate({axis, "index_add"}, std::move(x), std::move(index), std::move(source)), whole);
}

AnyTensor one_hot(AnyTensor classes, std::int64_t count) {
  classes = as_index("one_hot", std::move(classes));
  if (count == -1) {
    if (classes.shape().numel() == 0) fail("one_hot: an empty tensor does not tell the number of classes");
    const std::int64_t largest = read_size(reduce(ops::Reduce::Kind::max, classes, {}, false));
    count = std::clamp<std::int64_t>(largest, 0, std::numeric_limits<std::int64_t>::max() - 1) + 1;
  }
  if (count < 1) fail("one_hot: expected a positive number of classes or -1, got {}", count);
  const int axis = classes.rank();
  classes = unsqueeze(std::move(classes), axis);
  Executor& executor = classes.executor();
  return run(ops::Scatter{axis, "one_hot", true},
             full(executor, {with_size(classes.shape(), axis, count), DType::i64}, 0), classes,
             full(executor, classes.spec(), 1));
}

}  // namespace kiln::detail
