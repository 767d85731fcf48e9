#pragma once

#include <cstdint>
#include <optional>

#include "kiln/core/layout.hpp"
#include "kiln/core/small_vector.hpp"

namespace kiln::detail {

/// A layout in which an axis may run over several strides, as in CuTe. It expresses the reshapes that a
/// `Layout` cannot, such as flattening a channels-last image or merging an axis with its repeats. No size is
/// 0.
class NestedLayout {
 public:
  /// A table's `indexed_axis` takes no steps, but its stride still tells where it lies in memory.
  explicit NestedLayout(const Layout& layout, std::optional<int> indexed_axis = {});

  const Shape& shape() const { return shape_; }

  // The views. One that returns false cannot be expressed, and has changed nothing.
  void expand(const Shape& to);
  void permute(const Axes& axes);
  bool slice(int axis, std::int64_t start, std::int64_t length, std::int64_t step);
  bool reshape(const Shape& to);

  /// The same layout, if no axis has several strides.
  std::optional<Layout> flat() const;
  /// A layout in which each axis has its largest stride. It is good only for ordering the axes.
  Layout outline() const;

  /// Splits the axes of `fine`, which must be `shape()` with split axes, until this layout is flat in that
  /// shape. Returns false, and changes nothing, if there is no such shape.
  bool refine(Shape& fine) const;

 private:
  /// A part of an axis that has one stride. Its size is above 1.
  struct Mode {
    int axis;
    std::int64_t size;
    std::int64_t stride;
    bool is_indexed;
  };
  using Modes = SmallVector<Mode, max_rank>;

  Modes coalesced() const;

  Shape shape_;
  std::int64_t offset_;
  /// In row-major order.
  Modes modes_;
};

}  // namespace kiln::detail
