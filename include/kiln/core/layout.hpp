#pragma once

#include <cstdint>
#include <optional>

#include "kiln/core/shape.hpp"

namespace kiln::detail {

/// For each axis, the distance in elements between neighbours. Zero repeats an element.
using Strides = Shape;

/// A permutation of a tensor's axes, from the one with the largest stride to the one with the smallest.
using AxisOrder = Shape;

/// 0, 1, ..., rank - 1.
AxisOrder row_major(int rank);

/// 0, 2, ..., rank - 1, 1: the NHWC order.
AxisOrder channels_last(int rank);

/// Where a tensor's elements lie in a buffer: element `i` is at `offset + sum(i[a] * strides[a])`.
struct Layout {
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;

  /// A layout without gaps or repeats, row-major or in the given order.
  static Layout dense(const Shape& shape);
  static Layout dense(const Shape& shape, const AxisOrder& order);

  /// Whether the strides are those of `dense`, not counting axes of size 1.
  bool is_dense() const;
  bool is_dense(const AxisOrder& order) const;

  /// The axes, sorted by decreasing stride.
  AxisOrder order() const;

  /// How far past `offset` the last element lies.
  std::int64_t reach() const;

  Layout permuted(const Axes& axes) const;
  Layout expanded(const Shape& to) const;
  Layout sliced(int axis, std::int64_t start, std::int64_t length, std::int64_t step) const;

  /// The same elements in row-major order under another shape, if strides can express that.
  std::optional<Layout> reshaped(const Shape& to) const;

  /// Whether both layouts address the same elements in the same order.
  bool same_as(const Layout& other) const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

}  // namespace kiln::detail
