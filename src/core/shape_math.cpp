#include "core/shape_math.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace kiln::detail {
namespace {

int wrap(std::string_view op, std::int64_t axis, const Shape& shape, int count) {
  if (axis < -count || axis >= count) {
    fail("{}: axis {} is out of range for shape {}: expected {} to {}", op, axis, shape, -count, count - 1);
  }
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

}  // namespace

void check_spec(std::string_view op, const TensorSpec& spec) {
  if (static_cast<int>(spec.dtype) >= dtype_count) fail("{}: unknown {}", op, spec.dtype);
  auto bytes = static_cast<std::int64_t>(size_of(spec.dtype));
  for (const std::int64_t size : spec.shape) {
    if (size < 0) fail("{}: sizes must not be negative, got {}", op, spec.shape);
    // An empty axis counts as 1, because the strides of the other axes must fit all the same.
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) {
      fail("{}: the size of a {} tensor of shape {} overflows 64 bits", op, spec.dtype, spec.shape);
    }
  }
}

int wrap_axis(std::string_view op, std::int64_t axis, const Shape& shape) {
  return wrap(op, axis, shape, std::max(shape.rank(), 1));
}

int wrap_existing_axis(std::string_view op, std::int64_t axis, const Shape& shape) {
  if (shape.rank() == 0) fail("{}: axis {} is out of range for a tensor without axes", op, axis);
  return wrap(op, axis, shape, shape.rank());
}

int wrap_new_axis(std::string_view op, std::int64_t axis, const Shape& shape) {
  return wrap(op, axis, shape, shape.rank() + 1);
}

AxisSet axis_set(std::string_view op, const Axes& axes, const Shape& shape) {
  AxisSet set;
  for (const std::int64_t given : axes) {
    const int axis = wrap_axis(op, given, shape);
    if (set.contains(axis)) fail("{}: axis {} appears twice in {}", op, axis, axes);
    set.insert(axis);
  }
  if (shape.rank() == 0) return {};
  for (int axis = 0; axes.rank() == 0 && axis < shape.rank(); ++axis) set.insert(axis);
  return set;
}

std::optional<Shape> try_broadcast(const Shape& a, const Shape& b) {
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  for (int axis = -shorter.rank(); axis < 0; ++axis) {
    if (result[axis] == 1) {
      result[axis] = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != result[axis]) {
      return std::nullopt;
    }
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) { return try_broadcast(from, to) == to; }

std::int64_t count_along(const Shape& shape, AxisSet axes) {
  std::int64_t count = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) count *= axes.contains(axis) ? shape[axis] : 1;
  return count;
}

Shape collapse_axes(Shape shape, AxisSet axes) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axes.contains(axis)) shape[axis] = 1;
  }
  return shape;
}

Shape drop_axes(const Shape& shape, AxisSet axes) {
  Shape result;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!axes.contains(axis)) result.push_back(shape[axis]);
  }
  return result;
}

Shape with_size(Shape shape, int axis, std::int64_t size) {
  shape[axis] = size;
  return shape;
}

Shape drop_axis(const Shape& shape, int axis) {
  return concat_shapes(sub_shape(shape, 0, axis), sub_shape(shape, axis + 1, shape.rank()));
}

Shape insert_axis(const Shape& shape, int axis, std::int64_t size) {
  Shape front = sub_shape(shape, 0, axis);
  front.push_back(size);
  return concat_shapes(front, sub_shape(shape, axis, shape.rank()));
}

Shape around_axis(const Shape& shape, int axis) {
  return {sub_shape(shape, 0, axis).numel(), shape[axis], sub_shape(shape, axis + 1, shape.rank()).numel()};
}

Shape line_shape(int rank, int axis, std::int64_t size) {
  Shape shape;
  for (int other = 0; other < rank; ++other) shape.push_back(other == axis ? size : 1);
  return shape;
}

Axes inverse_permutation(const Axes& axes) {
  Axes inverse = axes;
  for (int axis = 0; axis < axes.rank(); ++axis) inverse[static_cast<int>(axes[axis])] = axis;
  return inverse;
}

Shape sub_shape(const Shape& shape, int first, int last) {
  Shape result;
  for (int axis = first; axis < last; ++axis) result.push_back(shape[axis]);
  return result;
}

Shape concat_shapes(Shape front, const Shape& back) {
  for (const std::int64_t size : back) front.push_back(size);
  return front;
}

}  // namespace kiln::detail
