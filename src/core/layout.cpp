#include "kiln/core/layout.hpp"

#include <algorithm>
#include <utility>

namespace kiln::detail {

AxisOrder row_major(int rank) {
  AxisOrder order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

AxisOrder channels_last(int rank) {
  AxisOrder order{0};
  for (int axis = 2; axis < rank; ++axis) order.push_back(axis);
  order.push_back(1);
  return order;
}

Layout Layout::dense(const Shape& shape) { return dense(shape, row_major(shape.rank())); }

Layout Layout::dense(const Shape& shape, const AxisOrder& order) {
  Layout layout{shape, shape, 0};
  std::int64_t stride = 1;
  for (int i = shape.rank() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    layout.strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return layout;
}

bool Layout::is_dense() const {
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const std::int64_t size = shape.begin()[axis];
    if (size != 1 && strides.begin()[axis] != stride) return shape.numel() == 0;
    stride *= size;
  }
  return true;
}

bool Layout::is_dense(const AxisOrder& order) const {
  std::int64_t stride = 1;
  for (int i = shape.rank() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    if (shape[axis] != 1 && strides[axis] != stride) return shape.numel() == 0;
    stride *= shape[axis];
  }
  return true;
}

AxisOrder Layout::order() const {
  AxisOrder axes = row_major(shape.rank());
  const auto stride_at = [&](int i) { return strides[static_cast<int>(axes[i])]; };
  for (int i = 1; i < axes.rank(); ++i) {
    for (int j = i; j > 0 && stride_at(j - 1) < stride_at(j); --j) std::swap(axes[j - 1], axes[j]);
  }
  return axes;
}

std::int64_t Layout::reach() const {
  std::int64_t last = 0;
  for (int axis = 0; axis < shape.rank(); ++axis)
    last += std::max<std::int64_t>(shape[axis] - 1, 0) * strides[axis];
  return last;
}

Layout Layout::permuted(const Axes& axes) const {
  Layout view = *this;
  for (int axis = 0; axis < axes.rank(); ++axis) {
    view.shape[axis] = shape[static_cast<int>(axes[axis])];
    view.strides[axis] = strides[static_cast<int>(axes[axis])];
  }
  return view;
}

Layout Layout::expanded(const Shape& to) const {
  Layout view{to, to, offset};
  for (int axis = -to.rank(); axis < 0; ++axis) {
    view.strides[axis] = -axis <= shape.rank() && shape[axis] == to[axis] ? strides[axis] : 0;
  }
  return view;
}

Layout Layout::sliced(int axis, std::int64_t start, std::int64_t length, std::int64_t step) const {
  Layout view = *this;
  view.shape[axis] = length;
  if (length > 0) view.offset += start * strides[axis];
  if (length > 1) view.strides[axis] *= step;
  return view;
}

std::optional<Layout> Layout::reshaped(const Shape& to) const {
  if (to.numel() == 0) return dense(to);

  // From the innermost axis out, each new axis takes its elements from a run of evenly spaced ones. A run
  // that is too short goes on into the next old axis, provided that axis continues the spacing.
  Layout view{to, to, offset};
  int source = shape.rank();
  std::int64_t run_length = 1;
  std::int64_t run_stride = 1;
  for (int axis = to.rank() - 1; axis >= 0; --axis) {
    while (run_length % to[axis] != 0) {
      --source;
      if (shape[source] == 1) continue;
      if (run_length == 1) run_stride = strides[source];
      if (strides[source] != run_stride * run_length) return std::nullopt;
      run_length *= shape[source];
    }
    view.strides[axis] = run_stride;
    run_length /= to[axis];
    run_stride *= to[axis];
  }
  return view;
}

bool Layout::same_as(const Layout& other) const {
  if (shape != other.shape || offset != other.offset) return false;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

}  // namespace kiln::detail
