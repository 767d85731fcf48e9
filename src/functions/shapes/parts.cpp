#include <algorithm>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "kiln/ops/elementwise.hpp"
#include "kiln/ops/indexing.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// x with `axes` as its last, in that order.
AnyTensor move_to_end(AnyTensor x, const Axes& axes) {
  Axes order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) order.push_back(axis);
  }
  return permute(std::move(x), concat_shapes(order, axes));
}

}  // namespace

AnyTensor narrow(AnyTensor x, std::int64_t dim, std::int64_t start, std::int64_t length) {
  const int axis = wrap_existing_axis("narrow", dim, x.shape());
  const std::int64_t size = x.shape()[axis];
  const std::int64_t first = start < 0 ? start + size : start;
  if (first < 0 || length < 0 || length > size - first)
    fail("narrow: {} positions from {} do not fit in axis {} of {}", length, start, axis, x.shape());
  return slice(std::move(x), axis, first, first + length, 1);
}

AnyTensors split(const AnyTensor& x, std::span<const std::int64_t> sizes, std::int64_t dim) {
  const int axis = wrap_existing_axis("split", dim, x.shape());
  const std::int64_t length = x.shape()[axis];
  AnyTensors parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0) fail("split: sizes must not be negative, got {}", size);
    if (size > length - start) break;
    parts.push_back(narrow(x, axis, start, size));
    start += size;
  }
  if (parts.size() < sizes.size() || start != length)
    fail("split: the sizes do not add up to {}, the size of axis {} of {}", length, axis, x.shape());
  return parts;
}

AnyTensors split(const AnyTensor& x, std::int64_t size, std::int64_t dim) {
  const std::int64_t length = x.shape()[wrap_existing_axis("split", dim, x.shape())];
  if (size < (length == 0 ? 0 : 1)) fail("split: expected a positive size, got {}", size);
  std::vector<std::int64_t> sizes(length == 0 ? 1 : ceil_div(length, size), size);
  sizes.back() = length - (std::ssize(sizes) - 1) * size;
  return split(x, sizes, dim);
}

AnyTensors chunk(const AnyTensor& x, std::int64_t chunks, std::int64_t dim) {
  const std::int64_t length = x.shape()[wrap_existing_axis("chunk", dim, x.shape())];
  if (chunks < 1) fail("chunk: expected a positive number of chunks, got {}", chunks);
  if (length > 0) return split(x, ceil_div(length, chunks), dim);
  // Only for an empty axis is the number of parts not bounded by the tensor's size.
  constexpr std::int64_t most = 1 << 20;
  if (chunks > most) fail("chunk: an empty axis makes at most {} chunks, got {}", most, chunks);
  return split(x, std::vector<std::int64_t>(chunks, 0), dim);
}

AnyTensor diagonal(AnyTensor x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
  int down = wrap_existing_axis("diagonal", dim1, x.shape());
  int across = wrap_existing_axis("diagonal", dim2, x.shape());
  if (down == across) fail("diagonal: expected two different axes, got {} and {}", dim1, dim2);
  offset = std::clamp(offset, -x.shape()[down], x.shape()[across]);
  if (down > across) {
    std::swap(down, across);
    offset = -offset;
  }
  const std::int64_t rows = x.shape()[down];
  const std::int64_t columns = x.shape()[across];
  const std::int64_t length =
      offset < 0 ? std::min(rows + offset, columns) : std::min(rows, columns - offset);
  // In a flattened matrix, a diagonal's elements are `columns + 1` apart.
  x = flatten(move_to_end(std::move(x), {down, across}), -2, -1);
  const std::int64_t first = offset < 0 ? -offset * columns : offset;
  return slice(slice(std::move(x), -1, first, {}, columns + 1), -1, 0, length, 1);
}

AnyTensor unfold(AnyTensor x, std::int64_t dim, std::int64_t size, std::int64_t step) {
  const Shape shape = x.shape();
  const int axis = wrap_axis("unfold", dim, shape);
  const std::int64_t length = shape.rank() == 0 ? 1 : shape[axis];
  if (step < 1) fail("unfold: expected a positive step, got {}", step);
  if (size < 0 || size > length)
    fail("unfold: expected a size from 0 to {} for axis {} of {}, got {}", length, axis, shape, size);
  if (shape.rank() == 0) return narrow(at_least_1d(std::move(x)), 0, 0, size);

  const std::int64_t windows = (length - size) / step + 1;
  const Shape unfolded = insert_axis(with_size(shape, axis, windows), axis + 1, size);
  if (step == size || windows == 1) {
    x = narrow(std::move(x), axis, 0, windows * size);
  } else {
    AnyTensor positions = unsqueeze(iota(x.executor(), windows) * step, 1) + iota(x.executor(), size);
    x = gather_lines({axis, "unfold", step > size}, std::move(x), std::move(positions));
  }
  return move_to_end(reshape(std::move(x), unfolded), axis + 1);
}

}  // namespace kiln::detail
