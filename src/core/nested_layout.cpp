#include "core/nested_layout.hpp"

#include <algorithm>
#include <set>

namespace kiln::detail {

NestedLayout::NestedLayout(const Layout& layout, std::optional<int> indexed_axis)
    : shape_(layout.shape), offset_(layout.offset) {
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (shape_[axis] > 1) modes_.push_back({axis, shape_[axis], layout.strides[axis], axis == indexed_axis});
  }
}

void NestedLayout::expand(const Shape& to) {
  const int added = to.rank() - shape_.rank();
  Modes modes;
  for (int axis = 0; axis < to.rank(); ++axis) {
    if (to[axis] > 1 && (axis < added || shape_[axis - added] == 1))
      modes.push_back({axis, to[axis], 0, false});
    for (const Mode& mode : modes_) {
      if (mode.axis == axis - added) modes.emplace_back(mode).axis = axis;
    }
  }
  shape_ = to;
  modes_ = std::move(modes);
}

void NestedLayout::permute(const Axes& axes) {
  Shape shape;
  Modes modes;
  for (const std::int64_t source : axes) {
    for (const Mode& mode : modes_) {
      if (mode.axis == source) modes.emplace_back(mode).axis = shape.rank();
    }
    shape.push_back(shape_[static_cast<int>(source)]);
  }
  shape_ = shape;
  modes_ = std::move(modes);
}

bool NestedLayout::slice(int axis, std::int64_t start, std::int64_t length, std::int64_t step) {
  if (length == shape_[axis]) return true;
  Mode* const outer = std::ranges::find(modes_, axis, &Mode::axis);
  const std::int64_t unit = shape_[axis] / outer->size;
  if (outer->is_indexed || (unit > 1 && (step != 1 || start % unit != 0 || length % unit != 0))) return false;
  offset_ += start / unit * outer->stride;
  outer->size = length / unit;
  outer->stride *= step;
  shape_[axis] = length;
  if (outer->size == 1) {
    std::copy(outer + 1, modes_.end(), outer);
    modes_.pop_back();
  }
  return true;
}

NestedLayout::Modes NestedLayout::coalesced() const {
  Modes runs;
  for (const Mode& mode : modes_) {
    if (runs.empty() || runs.back().stride != mode.size * mode.stride ||
        runs.back().is_indexed != mode.is_indexed) {
      runs.push_back(mode);
    } else {
      runs.back().size *= mode.size;
      runs.back().stride = mode.stride;
    }
  }
  return runs;
}

bool NestedLayout::reshape(const Shape& to) {
  Modes runs = coalesced();
  Mode* run = runs.begin();
  Modes modes;
  for (int axis = 0; axis < to.rank(); ++axis) {
    for (std::int64_t missing = to[axis]; missing > 1; missing /= modes.back().size) {
      const std::int64_t taken = std::min(missing, run->size);
      if (missing % taken != 0 || run->size % taken != 0) return false;
      run->size /= taken;
      modes.push_back({axis, taken, run->stride * run->size, run->is_indexed});
      if (run->size == 1) ++run;
    }
  }
  shape_ = to;
  modes_ = std::move(modes);
  return true;
}

std::optional<Layout> NestedLayout::flat() const {
  Layout layout = outline();
  for (const Mode& mode : modes_) {
    if (mode.size != shape_[mode.axis]) return std::nullopt;
    if (mode.is_indexed) layout.strides[mode.axis] = 0;
  }
  return layout;
}

Layout NestedLayout::outline() const {
  Layout layout{shape_, {}, offset_};
  while (layout.strides.rank() < shape_.rank()) layout.strides.push_back(0);
  for (const Mode& mode : modes_)
    layout.strides[mode.axis] = std::max(layout.strides[mode.axis], mode.stride);
  return layout;
}

bool NestedLayout::refine(Shape& fine) const {
  // A boundary between two axes or modes is named by the number of positions outside it.
  std::set<std::int64_t> boundaries;
  std::int64_t outside = 1;
  for (const std::int64_t size : fine) boundaries.insert(outside *= size);
  outside = 1;
  for (const Mode& mode : modes_) boundaries.insert(outside *= mode.size);
  boundaries.erase(1);
  if (boundaries.size() > max_rank) return false;

  Shape finer;
  outside = 1;
  for (const std::int64_t boundary : boundaries) {
    if (boundary % outside != 0) return false;
    finer.push_back(boundary / outside);
    outside = boundary;
  }
  fine = finer;
  return true;
}

}  // namespace kiln::detail
