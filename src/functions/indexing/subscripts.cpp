#include <algorithm>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "kiln/ops/indexing.hpp"
#include "kiln/ops/reductions.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// What a list of subscripts does to a tensor: a slice of each axis, and then a reshape.
struct Selection {
  std::vector<Slice> slices;
  /// For each axis of the result, the axis that it comes from, or -1 if it is new.
  Axes origins;

  Shape shape_of(const Shape& sliced) const {
    Shape shape;
    for (const std::int64_t origin : origins)
      shape.push_back(origin < 0 ? 1 : sliced[static_cast<int>(origin)]);
    return shape;
  }
};

Selection resolve(std::span<const Subscript> subscripts, const Shape& shape) {
  const auto count = [&]<class Item>(Item) {
    return std::ranges::count_if(subscripts,
                                 [](const Subscript& s) { return std::holds_alternative<Item>(s.item); });
  };
  const std::int64_t named = count(Slice{}) + count(std::int64_t{});
  if (count(Ellipsis{}) > 1) fail("subscript: expected at most one ellipsis, got {}", count(Ellipsis{}));
  if (named > shape.rank()) fail("subscript: {} subscripts are too many for shape {}", named, shape);

  Selection selection;
  const auto keep = [&](const Slice& slice) {
    selection.origins.push_back(std::ssize(selection.slices));
    selection.slices.push_back(slice);
  };
  for (const Subscript& subscript : subscripts) {
    const auto axis = static_cast<int>(selection.slices.size());
    if (const auto* slice = std::get_if<Slice>(&subscript.item)) {
      keep(*slice);
    } else if (const auto* position = std::get_if<std::int64_t>(&subscript.item)) {
      if (*position < -shape[axis] || *position >= shape[axis])
        fail("subscript: index {} is out of range for axis {} of {}", *position, axis, shape);
      selection.slices.push_back({*position, *position == -1 ? shape[axis] : *position + 1});
    } else if (std::holds_alternative<NewAxis>(subscript.item)) {
      selection.origins.push_back(-1);
    } else {
      for (std::int64_t left = shape.rank() - named; left > 0; --left) keep({});
    }
  }
  while (std::ssize(selection.slices) < shape.rank()) keep({});
  return selection;
}

/// x with `source` in place of what the slices from `axis` on select.
AnyTensor replace(AnyTensor x, const Selection& selection, int axis, AnyTensor source) {
  if (axis == x.rank()) {
    const Shape shape = selection.shape_of(x.shape());
    if (!broadcasts_to(source.shape(), shape))
      fail("slice_scatter: a source of shape {} does not broadcast to {}", source.shape(), shape);
    return reshape(expand(std::move(source), shape), x.shape());
  }
  const auto& [start, end, step] = selection.slices[axis];
  AnyTensor part = replace(slice(x, axis, start, end, step), selection, axis + 1, std::move(source));
  return slice_scatter(std::move(x), std::move(part), axis, start, end, step);
}

/// The row-major positions of the elements that are not zero.
AnyTensor positions_of_true(AnyTensor x) {
  const AnyTensor mask = flatten(cast(std::move(x), DType::boolean), 0, -1);
  AnyTensor all = positions_along(mask, 0);
  if (mask.shape()[0] == 0) return all;
  const AnyTensor seen = scan(ops::Scan::Kind::sum, mask, 0);
  const std::int64_t count = read_size(select(seen, 0, -1));
  // The positions of the zeros go after the nonzero ones, so that the scatter's indices are distinct.
  AnyTensor places = where(mask, seen - 1, all - seen + count);
  return slice(run(ops::Scatter{.caller = "nonzero", .distinct = true}, all, std::move(places), all), 0, 0,
               count, 1);
}

}  // namespace

AnyTensor subscript(AnyTensor x, std::span<const Subscript> subscripts) {
  const Selection selection = resolve(subscripts, x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto& [start, end, step] = selection.slices[axis];
    x = slice(std::move(x), axis, start, end, step);
  }
  const Shape shape = selection.shape_of(x.shape());
  return reshape(std::move(x), shape);
}

AnyTensor subscript(AnyTensor x, AnyTensor index) {
  const Shape shape = x.shape();
  if (index.dtype() == DType::boolean) {
    const int covered = index.rank();
    if (covered > x.rank() || index.shape() != sub_shape(shape, 0, covered))
      fail("subscript: a mask of shape {} does not match the first axes of {}", index.shape(), shape);
    x = reshape(std::move(x), concat_shapes(index.shape().numel(), sub_shape(shape, covered, shape.rank())));
    return gather_lines({0, "subscript", true}, std::move(x), positions_of_true(std::move(index)));
  }
  wrap_existing_axis("subscript", 0, shape);
  index = as_index("subscript", std::move(index));
  const Shape result = concat_shapes(index.shape(), drop_axis(shape, 0));
  const AnyTensor from_end = map(Fn::bitwise_and, map(Fn::lt, index, 0), map(Fn::ge, index, -shape[0]));
  return reshape(gather_lines({0, "subscript"}, std::move(x), where(from_end, index + shape[0], index)),
                 result);
}

AnyTensor slice_scatter(AnyTensor x, Operand source, std::span<const Subscript> subscripts) {
  const Selection selection = resolve(subscripts, x.shape());
  AnyTensor value = source.scalar ? full(x.executor(), {{}, x.dtype()}, *source.scalar)
                                  : cast(std::move(source.tensor), x.dtype());
  return replace(std::move(x), selection, 0, std::move(value));
}

AnyTensor nonzero(AnyTensor x) {
  const Shape shape = x.shape();
  const AnyTensor positions = unsqueeze(positions_of_true(std::move(x)), 1);
  if (shape.rank() == 0) return slice(positions, 1, 0, 0, 1);
  AnyTensors coordinates;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t stride = around_axis(shape, axis)[2];
    coordinates.push_back(map(Fn::fmod, map(Fn::trunc_divide, positions, stride), shape[axis]));
  }
  return cat(coordinates, 1);
}

AnyTensor masked_select(AnyTensor x, AnyTensor mask) {
  if (mask.dtype() != DType::boolean) fail("masked_select: expected a bool mask, got {}", mask.dtype());
  const std::optional<Shape> shape = broadcast_shapes(x.shape(), mask.shape());
  if (!shape) fail("masked_select: shapes do not broadcast: {} and {}", x.shape(), mask.shape());
  return gather_lines({0, "masked_select", true}, flatten(expand(std::move(x), *shape), 0, -1),
                      positions_of_true(expand(std::move(mask), *shape)));
}

}  // namespace kiln::detail
