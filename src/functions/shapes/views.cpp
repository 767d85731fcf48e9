#include <algorithm>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/core/layout.hpp"
#include "kiln/ops/functions.hpp"

namespace kiln::detail {
namespace {

/// Python's slicing: negative bounds count from the end, and bounds outside the axis are clamped.
ops::Slice resolve_slice(std::string_view op, const Shape& shape, std::int64_t dim,
                         std::optional<std::int64_t> start, std::optional<std::int64_t> end,
                         std::int64_t step) {
  const int axis = wrap_existing_axis(op, dim, shape);
  if (step < 1) fail("{}: expected a positive step, got {}", op, step);
  const std::int64_t size = shape[axis];
  const auto clamp = [&](std::int64_t bound) {
    return std::clamp<std::int64_t>(bound < 0 ? bound + size : bound, 0, size);
  };
  const std::int64_t first = clamp(start.value_or(0));
  const std::int64_t last = std::max(clamp(end.value_or(size)), first);
  return {axis, first, ceil_div(last - first, step), step};
}

}  // namespace

std::int64_t size(const AnyTensor& x, std::int64_t dim) {
  return x.shape()[wrap_existing_axis("size", dim, x.shape())];
}

AnyTensor reshape(AnyTensor x, const Shape& shape) {
  Shape resolved = shape;
  if (const std::int64_t* open = std::ranges::find(shape, -1); open != shape.end()) {
    if (std::ranges::count(shape, -1) > 1) fail("reshape: only one size may be -1, got {}", shape);
    const auto axis = static_cast<int>(open - shape.begin());
    resolved[axis] = 1;
    check_spec("reshape", {resolved, x.dtype()});
    const std::int64_t known = resolved.numel();
    if (known == 0 || x.shape().numel() % known != 0) {
      fail("reshape: cannot make {} of {}, which has {} elements", shape, x.shape(), x.shape().numel());
    }
    resolved[axis] = x.shape().numel() / known;
  }
  if (resolved == x.shape()) return x;
  return run(ops::Reshape{resolved}, std::move(x));
}

AnyTensor flatten(AnyTensor x, std::int64_t start_dim, std::int64_t end_dim) {
  const Shape shape = x.shape();
  const int first = wrap_axis("flatten", start_dim, shape);
  const int last = wrap_axis("flatten", end_dim, shape);
  if (first > last) fail("flatten: start_dim {} comes after end_dim {} in {}", start_dim, end_dim, shape);
  if (shape.rank() == 0) return reshape(std::move(x), {1});
  Shape flat = sub_shape(shape, 0, first);
  flat.push_back(sub_shape(shape, first, last + 1).numel());
  return reshape(std::move(x), concat_shapes(flat, sub_shape(shape, last + 1, shape.rank())));
}

AnyTensor squeeze(AnyTensor x, const Axes& dims) {
  const AxisSet chosen = axis_set("squeeze", dims, x.shape());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!chosen.contains(axis) || x.shape()[axis] != 1) shape.push_back(x.shape()[axis]);
  }
  return reshape(std::move(x), shape);
}

AnyTensor unsqueeze(AnyTensor x, std::int64_t dim) {
  const Shape shape = insert_axis(x.shape(), wrap_new_axis("unsqueeze", dim, x.shape()), 1);
  return reshape(std::move(x), shape);
}

AnyTensor permute(AnyTensor x, const Axes& dims) {
  if (dims.rank() != x.rank())
    fail("permute: expected {} axes for shape {}, got {}", x.rank(), x.shape(), dims);
  axis_set("permute", dims, x.shape());
  Axes axes;
  for (const std::int64_t dim : dims) axes.push_back(wrap_axis("permute", dim, x.shape()));
  if (axes == row_major(x.rank())) return x;
  return run(ops::Permute{axes}, std::move(x));
}

AnyTensor transpose(AnyTensor x, std::int64_t dim0, std::int64_t dim1) {
  const int first = wrap_axis("transpose", dim0, x.shape());
  const int second = wrap_axis("transpose", dim1, x.shape());
  if (first == second) return x;
  Axes axes = row_major(x.rank());
  std::swap(axes[first], axes[second]);
  return run(ops::Permute{axes}, std::move(x));
}

AnyTensor matrix_transpose(AnyTensor x) {
  if (x.rank() > 2) fail("t: expected at most two axes, got {}; mT swaps the last two", x.shape());
  return transpose(std::move(x), 0, -1);
}

AnyTensor unflatten(AnyTensor x, std::int64_t dim, const Shape& sizes) {
  const Shape shape = x.shape();
  const int axis = wrap_existing_axis("unflatten", dim, shape);
  Shape parts = sizes;
  if (const std::int64_t* const open = std::ranges::find(sizes, -1); open != sizes.end() && sizes.numel() < 0)
    parts[static_cast<int>(open - sizes.begin())] = shape[axis] / -sizes.numel();
  if (parts.rank() == 0 || parts.numel() != shape[axis] || std::ranges::min(parts) < 0)
    fail("unflatten: cannot split axis {} of {} into {}", axis, shape, sizes);
  return reshape(std::move(x), concat_shapes(concat_shapes(sub_shape(shape, 0, axis), parts),
                                             sub_shape(shape, axis + 1, shape.rank())));
}

AnyTensor expand(AnyTensor x, const Shape& shape) {
  Shape resolved = shape;
  for (int axis = -std::min(x.rank(), shape.rank()); axis < 0; ++axis) {
    if (shape[axis] == -1) resolved[axis] = x.shape()[axis];
  }
  if (resolved == x.shape()) return x;
  return run(ops::Expand{resolved}, std::move(x));
}

AnyTensor slice(AnyTensor x, std::int64_t dim, std::optional<std::int64_t> start,
                std::optional<std::int64_t> end, std::int64_t step) {
  const ops::Slice op = resolve_slice("slice", x.shape(), dim, start, end, step);
  if (op.length == x.shape()[op.axis]) return x;
  return run(op, std::move(x));
}

AnyTensor select(AnyTensor x, std::int64_t dim, std::int64_t index) {
  const Shape shape = x.shape();
  const int axis = wrap_existing_axis("select", dim, shape);
  if (index < -shape[axis] || index >= shape[axis]) {
    fail("select: index {} is out of range for axis {} of {}", index, axis, shape);
  }
  const ops::Slice op{axis, index < 0 ? index + shape[axis] : index, 1, 1};
  return reshape(run(op, std::move(x)), drop_axis(shape, axis));
}

AnyTensor slice_scatter(AnyTensor x, AnyTensor source, std::int64_t dim, std::optional<std::int64_t> start,
                        std::optional<std::int64_t> end, std::int64_t step) {
  const ops::SliceScatter op{resolve_slice("slice_scatter", x.shape(), dim, start, end, step)};
  source = cast(std::move(source), x.dtype());
  return run(op, std::move(x), std::move(source));
}

}  // namespace kiln::detail
