#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "kiln/core/shape.hpp"

// Checks and arithmetic on shapes. `op` names the caller in the error that a failed check throws.
namespace kiln::detail {

/// Refuses an unknown dtype, a negative size, and sizes whose bytes do not fit in 63 bits.
void check_spec(std::string_view op, const TensorSpec& spec);

/// `axis` counted from the start. As in PyTorch, a rank-0 tensor accepts 0 and -1.
int wrap_axis(std::string_view op, std::int64_t axis, const Shape& shape);

/// Like `wrap_axis`, but rejects a rank-0 tensor.
int wrap_existing_axis(std::string_view op, std::int64_t axis, const Shape& shape);

/// The place, counted from the start, at which an axis is to be inserted.
int wrap_new_axis(std::string_view op, std::int64_t axis, const Shape& shape);

/// The set of `axes`, each named at most once; all axes if the list is empty.
AxisSet axis_set(std::string_view op, const Axes& axes, const Shape& shape);

std::optional<Shape> try_broadcast(const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);

std::int64_t count_along(const Shape& shape, AxisSet axes);

/// `shape` with `axes` set to size 1, or taken out.
Shape collapse_axes(Shape shape, AxisSet axes);
Shape drop_axes(const Shape& shape, AxisSet axes);

Shape with_size(Shape shape, int axis, std::int64_t size);
Shape drop_axis(const Shape& shape, int axis);
Shape insert_axis(const Shape& shape, int axis, std::int64_t size);

/// [outer, length, inner]: the product of the sizes before `axis`, its own size, and the product after it.
Shape around_axis(const Shape& shape, int axis);

/// A shape of `rank` axes that have size 1, except that `axis` has `size`.
Shape line_shape(int rank, int axis, std::int64_t size);

Axes inverse_permutation(const Axes& axes);

/// The sizes of the axes from `first` up to but not including `last`.
Shape sub_shape(const Shape& shape, int first, int last);
Shape concat_shapes(Shape front, const Shape& back);

}  // namespace kiln::detail
