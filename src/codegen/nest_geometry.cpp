#include "codegen/nest_geometry.hpp"

#include <algorithm>

namespace kiln::detail {
namespace {

/// Positive if axis `a` lies outside `b`, negative if inside, 0 if no operand in memory tells.
int compare_axes(const NestLaunch& launch, int a, int b) {
  for (const NestLaunch::Operand& operand : launch.operands) {
    const std::int64_t first = operand.strides[a];
    const std::int64_t second = operand.strides[b];
    if (operand.data != nullptr && first != 0 && second != 0 && first != second)
      return first > second ? 1 : -1;
  }
  return 0;
}

/// Axes after merging. Each takes its strides from the innermost axis that went into it, or has none.
struct MergedAxes {
  static constexpr int no_strides = -1;

  int count = 0;
  LaunchOrder source;
  NestLaunch::PerAxis sizes;

  void append(int axis, std::int64_t size) {
    source[count] = axis;
    sizes[count++] = size;
  }
};

/// Appends either the reduced or the kept axes. An empty group gets a placeholder axis.
void append_group(MergedAxes& merged, const NestLaunch& launch, const LaunchOrder& order, AxisSet reduced,
                  bool is_reduced) {
  const int first = merged.count;
  for (int i = 0; i < launch.rank; ++i) {
    const int axis = order[i];
    const std::int64_t size = launch.sizes[axis];
    if (size == 1 || reduced.contains(axis) != is_reduced) continue;
    if (size == 0) {
      merged.count = first;
      return merged.append(MergedAxes::no_strides, 0);
    }
    const auto continues_last = [&](const NestLaunch::Operand& operand) {
      return operand.strides[merged.source[merged.count - 1]] == operand.strides[axis] * size;
    };
    if (merged.count > first && std::ranges::all_of(launch.operands, continues_last)) {
      --merged.count;
      merged.append(axis, merged.sizes[merged.count] * size);
    } else {
      merged.append(axis, size);
    }
  }
  if (merged.count == first) merged.append(MergedAxes::no_strides, 1);
}

}  // namespace

void set_space(NestLaunch& launch, const Shape& space) {
  launch.rank = space.rank();
  std::ranges::copy(space, launch.sizes.begin());
}

void add_operand(NestLaunch& launch, std::byte* data, const Layout& layout) {
  NestLaunch::Operand& operand = launch.operands.emplace_back(data, data == nullptr ? layout.offset : 0);
  operand.strides = {};
  const int rank = layout.shape.rank();
  for (int axis = 0; axis < rank; ++axis) {
    if (layout.shape.begin()[axis] != 1)
      operand.strides[launch.rank - rank + axis] = layout.strides.begin()[axis];
  }
}

LaunchOrder memory_order(const NestLaunch& launch) {
  // An insertion sort, because the comparison is only a partial order.
  LaunchOrder order{};
  for (int axis = 0; axis < launch.rank; ++axis) {
    int place = axis;
    for (int before = axis - 1; before >= 0; --before) {
      const int comparison = compare_axes(launch, order[before], axis);
      if (comparison > 0) break;
      if (comparison < 0) place = before;
    }
    for (int i = axis; i > place; --i) order[i] = order[i - 1];
    order[place] = axis;
  }
  return order;
}

void arrange(NestLaunch& launch, AxisSet reduced, const LaunchOrder& order) {
  MergedAxes merged;
  append_group(merged, launch, order, reduced, false);
  launch.kept_rank = merged.count;
  launch.by_columns = true;
  if (launch.nest->reduces) {
    append_group(merged, launch, order, reduced, true);
    for (int i = 0; i < launch.rank; ++i) {
      if (launch.sizes[order[i]] > 1) launch.by_columns = !reduced.contains(order[i]);
    }
  }

  for (NestLaunch::Operand& operand : launch.operands) {
    const NestLaunch::PerAxis strides = operand.strides;
    for (int axis = 0; axis < merged.count; ++axis) {
      operand.strides[axis] =
          merged.source[axis] == MergedAxes::no_strides ? 0 : strides[merged.source[axis]];
    }
  }
  launch.rank = merged.count;
  std::copy_n(merged.sizes.begin(), merged.count, launch.sizes.begin());
}

}  // namespace kiln::detail
