#include "kiln/array/arranging.hpp"

#include <algorithm>
#include <utility>

#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

template <class Change>
AnyTensor join_each(AnyTensors tensors, std::int64_t dim, const Change& change) {
  for (AnyTensor& tensor : tensors) tensor = change(tensor);
  return cat(tensors, dim);
}

}  // namespace

AnyTensors unbind(const AnyTensor& x, std::int64_t dim) {
  const int axis = wrap_existing_axis("unbind", dim, x.shape());
  AnyTensors parts;
  for (std::int64_t i = 0; i < x.shape()[axis]; ++i) parts.push_back(select(x, axis, i));
  return parts;
}

AnyTensors split_evenly(const AnyTensor& x, std::int64_t sections, std::int64_t dim) {
  constexpr std::int64_t most_empty_parts = 1 << 20;
  const std::int64_t length = x.shape()[wrap_existing_axis("tensor_split", dim, x.shape())];
  if (sections < 1 || sections - most_empty_parts > length)
    fail("tensor_split: cannot make {} sections of {} positions", sections, length);
  std::vector<std::int64_t> borders;
  for (std::int64_t i = 1; i < sections; ++i)
    borders.push_back(i * (length / sections) + std::min(i, length % sections));
  return split_at(x, borders, dim);
}

AnyTensors split_at(const AnyTensor& x, const std::vector<std::int64_t>& indices, std::int64_t dim) {
  const int axis = wrap_existing_axis("tensor_split", dim, x.shape());
  AnyTensors parts;
  std::int64_t start = 0;
  for (const std::int64_t end : indices) parts.push_back(slice(x, axis, std::exchange(start, end), end, 1));
  parts.push_back(slice(x, axis, start, {}, 1));
  return parts;
}

AnyTensor movedim(const AnyTensor& x, const Axes& source, const Axes& destination) {
  if (source.rank() != destination.rank())
    fail("movedim: cannot move the axes {} to {}", source, destination);
  const AxisSet leaving = axis_set("movedim", source, x.shape());
  const AxisSet taken = axis_set("movedim", destination, x.shape());
  if (x.rank() == 0 || source.rank() == 0) return x;
  Axes order = x.shape();
  for (int i = 0; i < source.rank(); ++i)
    order[wrap_axis("movedim", destination[i], x.shape())] = wrap_axis("movedim", source[i], x.shape());
  for (int place = 0, next = 0; place < x.rank(); ++place) {
    while (leaving.contains(next)) ++next;
    if (!taken.contains(place)) order[place] = next++;
  }
  return permute(x, order);
}

AnyTensor with_least_rank(const AnyTensor& x, int rank) {
  if (x.rank() >= rank) return x;
  return with_least_rank(unsqueeze(x, x.rank() == 2 ? 2 : 0), rank);
}

AnyTensor vstack(const AnyTensors& tensors) {
  return join_each(tensors, 0, [](const AnyTensor& x) { return with_least_rank(x, 2); });
}

AnyTensor hstack(const AnyTensors& tensors) {
  return join_each(tensors, !tensors.empty() && tensors[0].rank() > 1 ? 1 : 0, at_least_1d);
}

AnyTensor dstack(const AnyTensors& tensors) {
  return join_each(tensors, 2, [](const AnyTensor& x) { return with_least_rank(x, 3); });
}

AnyTensor column_stack(const AnyTensors& tensors) {
  return join_each(tensors, 1,
                   [](const AnyTensor& x) { return x.rank() < 2 ? reshape(x, {x.shape().numel(), 1}) : x; });
}

AnyTensor block_diag(const AnyTensors& tensors) {
  std::int64_t width = 0;
  for (const AnyTensor& block : tensors) {
    if (block.rank() > 2) fail("block_diag: expected at most two axes, got {}", block.shape());
    width += with_least_rank(block, 2).shape()[1];
  }
  std::int64_t column = 0;
  return join_each(tensors, 0, [&](const AnyTensor& given) {
    const AnyTensor block = with_least_rank(given, 2);
    const std::int64_t start = std::exchange(column, column + block.shape()[1]);
    return slice_scatter(full_like(block, 0, Shape{block.shape()[0], width}), block, 1, start, column, 1);
  });
}

AnyTensors broadcast_tensors(const AnyTensors& tensors) {
  Shape shape;
  for (const AnyTensor& tensor : tensors) shape = shared_shape("broadcast_tensors", shape, tensor.shape());
  AnyTensors expanded;
  for (const AnyTensor& tensor : tensors) expanded.push_back(expand(tensor, shape));
  return expanded;
}

AnyTensors meshgrid(const AnyTensors& vectors, Indexing indexing) {
  const auto rank = static_cast<int>(vectors.size());
  AnyTensors lines;
  for (int i = 0; i < rank; ++i) {
    if (vectors[i].rank() > 1) fail("meshgrid: expected vectors, got the shape {}", vectors[i].shape());
    const int axis = indexing == Indexing::xy && i < 2 && rank > 1 ? 1 - i : i;
    lines.push_back(reshape(vectors[i], line_shape(rank, axis, vectors[i].shape().numel())));
  }
  return broadcast_tensors(lines);
}

AnyTensor cartesian_prod(const AnyTensors& vectors) {
  if (vectors.size() == 1 && vectors[0].rank() == 1) return vectors[0];
  return join_each(meshgrid(vectors, Indexing::ij), 1,
                   [](const AnyTensor& grid) { return reshape(grid, {grid.shape().numel(), 1}); });
}

AnyTensor rot90(const AnyTensor& x, std::int64_t k, const Axes& dims) {
  if (dims.rank() != 2 || x.rank() < 2) fail("rot90: expected two axes of {}, got {}", x.shape(), dims);
  axis_set("rot90", dims, x.shape());
  const std::int64_t quarters = (k % 4 + 4) % 4;
  if (quarters % 2 == 0) return quarters == 0 ? x : flip(x, dims);
  return transpose(flip(x, dims[quarters == 1 ? 1 : 0]), dims[0], dims[1]);
}

AnyTensor diag(const AnyTensor& x, std::int64_t diagonal) {
  if (x.rank() != 1 && x.rank() != 2) fail("diag: expected a vector or a matrix, got {}", x.shape());
  return x.rank() == 1 ? diag_embed(x, diagonal, -2, -1) : detail::diagonal(x, diagonal, 0, 1);
}

AnyTensor diag_embed(const AnyTensor& x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
  const std::int64_t length = x.shape()[wrap_existing_axis("diag_embed", -1, x.shape())];
  if (!std::in_range<std::int32_t>(offset)) fail("diag_embed: the offset {} is too large", offset);
  const std::int64_t size = length + std::abs(offset);
  const AnyTensor zeros = full_like(x, 0, concat_shapes(with_size(x.shape(), -1, size), size));
  return movedim(diagonal_scatter(zeros, x, offset, -2, -1), {-2, -1}, {dim1, dim2});
}

AnyTensor diagonal_scatter(const AnyTensor& x, const AnyTensor& source, std::int64_t offset,
                           std::int64_t dim1, std::int64_t dim2) {
  const Shape shape = diagonal(x, offset, dim1, dim2).shape();
  if (source.shape() != shape)
    fail("diagonal_scatter: expected a source of shape {}, got {}", shape, source.shape());
  const AnyTensor matrices = movedim(x, {dim1, dim2}, {-2, -1});
  const std::int64_t step = matrices.shape()[-1] + 1;
  const std::int64_t first = shape[-1] == 0 ? 0 : offset < 0 ? -offset * (step - 1) : offset;
  const AnyTensor flat =
      slice_scatter(flatten(matrices, -2, -1), source, -1, first, first + shape[-1] * step, step);
  return movedim(reshape(flat, matrices.shape()), {-2, -1}, {dim1, dim2});
}

AnyTensor select_scatter(const AnyTensor& x, const AnyTensor& source, std::int64_t dim, std::int64_t index) {
  std::vector<Subscript> subscripts(wrap_existing_axis("select_scatter", dim, x.shape()));
  subscripts.emplace_back(index);
  return index_put(x, subscripts, source, false, "select_scatter");
}

AnyTensor sum_to_size(const AnyTensor& x, const Shape& shape) {
  if (!broadcasts_to(shape, x.shape())) fail("sum_to_size: {} does not broadcast to {}", shape, x.shape());
  return sum_to(x, shape);
}

AnyTensors unravel_index(const AnyTensor& indices, const Shape& shape) {
  check_spec("unravel_index", {shape});
  const AnyTensor positions = as_index("unravel_index", indices);
  const AnyTensor checked = positions + zero_if_all((positions >= 0) & (positions < shape.numel()),
                                                    "unravel_index", "a position is outside the shape");
  AnyTensors coordinates;
  for (int axis = 0; axis < shape.rank(); ++axis)
    coordinates.push_back(map(Fn::trunc_divide, checked, around_axis(shape, axis)[2]) % shape[axis]);
  return coordinates;
}

AnyTensor triangle_indices(Executor& executor, const Shape& shape, std::int64_t offset, bool upper,
                           std::optional<DType> dtype) {
  check_spec(upper ? "triu_indices" : "tril_indices", {shape, DType::i64});
  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> columns;
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    for (std::int64_t column = 0; column < shape[1]; ++column) {
      if (upper ? column - row < offset : column - row > offset) continue;
      rows.push_back(row);
      columns.push_back(column);
    }
  }
  rows.insert(rows.end(), columns.begin(), columns.end());
  return upload(executor, {{2, columns.size()}, dtype.value_or(DType::i64)}, DType::i64,
                std::as_bytes(std::span(rows)));
}

}  // namespace kiln::detail

kiln::Shape kiln::broadcast_shapes(const Shape& a, const Shape& b) {
  return detail::shared_shape("broadcast_shapes", a, b);
}
