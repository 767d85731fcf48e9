#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include "kiln/array/forward.hpp"
#include "kiln/tensor/creation.hpp"

namespace kiln {

/// Whether the axes of a grid are in the order of its vectors, or those of an image.
enum class Indexing : std::uint8_t { ij, xy };

namespace detail {

AnyTensors unbind(const AnyTensor& x, std::int64_t dim);
AnyTensors split_evenly(const AnyTensor& x, std::int64_t sections, std::int64_t dim);
AnyTensors split_at(const AnyTensor& x, const std::vector<std::int64_t>& indices, std::int64_t dim);
AnyTensor movedim(const AnyTensor& x, const Axes& source, const Axes& destination);
AnyTensor vstack(const AnyTensors& tensors);
AnyTensor hstack(const AnyTensors& tensors);
AnyTensor dstack(const AnyTensors& tensors);
AnyTensor column_stack(const AnyTensors& tensors);
AnyTensor block_diag(const AnyTensors& tensors);
AnyTensors broadcast_tensors(const AnyTensors& tensors);
AnyTensors meshgrid(const AnyTensors& vectors, Indexing indexing);
AnyTensor cartesian_prod(const AnyTensors& vectors);
AnyTensor rot90(const AnyTensor& x, std::int64_t k, const Axes& dims);
AnyTensor diag(const AnyTensor& x, std::int64_t diagonal);
AnyTensor diag_embed(const AnyTensor& x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2);
AnyTensor diagonal_scatter(const AnyTensor& x, const AnyTensor& source, std::int64_t offset,
                           std::int64_t dim1, std::int64_t dim2);
AnyTensor select_scatter(const AnyTensor& x, const AnyTensor& source, std::int64_t dim, std::int64_t index);
AnyTensor sum_to_size(const AnyTensor& x, const Shape& shape);
AnyTensors unravel_index(const AnyTensor& indices, const Shape& shape);
AnyTensor with_least_rank(const AnyTensor& x, int rank);
AnyTensor triangle_indices(Executor& executor, const Shape& shape, std::int64_t offset, bool upper,
                           std::optional<DType> dtype);

}  // namespace detail

/// The positions of axis `dim`, each without that axis.
template <class B>
std::vector<Tensor<B>> unbind(const Tensor<B>& x, std::int64_t dim = 0) {
  return detail::forward<B>(detail::unbind, x, dim);
}

/// `sections` parts along `dim` whose sizes differ by at most 1, or the parts between the positions
/// `indices`.
template <class B>
std::vector<Tensor<B>> tensor_split(const Tensor<B>& x, std::int64_t sections, std::int64_t dim = 0) {
  return detail::forward<B>(detail::split_evenly, x, sections, dim);
}
template <class B>
std::vector<Tensor<B>> tensor_split(const Tensor<B>& x, const std::vector<std::int64_t>& indices,
                                    std::int64_t dim = 0) {
  return detail::forward<B>(detail::split_at, x, indices, dim);
}

template <class B>
std::vector<Tensor<B>> tensor_split(const Tensor<B>& x, std::initializer_list<std::int64_t> indices,
                                    std::int64_t dim = 0) {
  return tensor_split(x, std::vector(indices), dim);
}

/// x with the axes `source` moved to the places `destination`. The others keep their order.
template <class B>
Tensor<B> movedim(const Tensor<B>& x, const Axes& source, const Axes& destination) {
  return detail::forward<B>(detail::movedim, x, source, destination);
}

/// x with axes of size 1 added, if it has too few.
template <class B>
Tensor<B> atleast_1d(const Tensor<B>& x) {
  return detail::forward<B>(detail::with_least_rank, x, 1);
}
template <class B>
Tensor<B> atleast_2d(const Tensor<B>& x) {
  return detail::forward<B>(detail::with_least_rank, x, 2);
}
template <class B>
Tensor<B> atleast_3d(const Tensor<B>& x) {
  return detail::forward<B>(detail::with_least_rank, x, 3);
}

/// NumPy's joins: along axis 0 of at least matrices, along axis 1 or that of vectors, along axis 2, and with
/// vectors as columns.
template <class B>
Tensor<B> vstack(const std::vector<Tensor<B>>& tensors) {
  return detail::forward<B>(detail::vstack, tensors);
}
template <class B>
Tensor<B> vstack(std::initializer_list<Tensor<B>> tensors) {
  return vstack(std::vector(tensors));
}
template <class B>
Tensor<B> hstack(const std::vector<Tensor<B>>& tensors) {
  return detail::forward<B>(detail::hstack, tensors);
}
template <class B>
Tensor<B> hstack(std::initializer_list<Tensor<B>> tensors) {
  return hstack(std::vector(tensors));
}
template <class B>
Tensor<B> dstack(const std::vector<Tensor<B>>& tensors) {
  return detail::forward<B>(detail::dstack, tensors);
}
template <class B>
Tensor<B> dstack(std::initializer_list<Tensor<B>> tensors) {
  return dstack(std::vector(tensors));
}
template <class B>
Tensor<B> column_stack(const std::vector<Tensor<B>>& tensors) {
  return detail::forward<B>(detail::column_stack, tensors);
}
template <class B>
Tensor<B> column_stack(std::initializer_list<Tensor<B>> tensors) {
  return column_stack(std::vector(tensors));
}

/// The matrices along a diagonal, with zeros around them.
template <class B>
Tensor<B> block_diag(const std::vector<Tensor<B>>& tensors) {
  return detail::forward<B>(detail::block_diag, tensors);
}
template <class B>
Tensor<B> block_diag(std::initializer_list<Tensor<B>> tensors) {
  return block_diag(std::vector(tensors));
}

/// The tensors expanded to one shape.
template <class B>
std::vector<Tensor<B>> broadcast_tensors(const std::vector<Tensor<B>>& tensors) {
  return detail::forward<B>(detail::broadcast_tensors, tensors);
}
template <class B>
std::vector<Tensor<B>> broadcast_tensors(std::initializer_list<Tensor<B>> tensors) {
  return broadcast_tensors(std::vector(tensors));
}

/// The shape that both broadcast to.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// For vectors of coordinates, a grid of each. `Indexing::xy` swaps the first two axes.
template <class B>
std::vector<Tensor<B>> meshgrid(const std::vector<Tensor<B>>& vectors, Indexing indexing = Indexing::ij) {
  return detail::forward<B>(detail::meshgrid, vectors, indexing);
}
template <class B>
std::vector<Tensor<B>> meshgrid(std::initializer_list<Tensor<B>> vectors, Indexing indexing = Indexing::ij) {
  return meshgrid(std::vector(vectors), indexing);
}

/// A row for each combination of one element from each vector.
template <class B>
Tensor<B> cartesian_prod(const std::vector<Tensor<B>>& vectors) {
  return detail::forward<B>(detail::cartesian_prod, vectors);
}
template <class B>
Tensor<B> cartesian_prod(std::initializer_list<Tensor<B>> vectors) {
  return cartesian_prod(std::vector(vectors));
}

/// x reversed along axis 1, or along axis 0.
template <class B>
Tensor<B> fliplr(const Tensor<B>& x) {
  return detail::forward<B>(detail::flip, x, Axes(1));
}
template <class B>
Tensor<B> flipud(const Tensor<B>& x) {
  return detail::forward<B>(detail::flip, x, Axes(0));
}

/// x turned by `k` quarters from the first of `dims` towards the second.
template <class B>
Tensor<B> rot90(const Tensor<B>& x, std::int64_t k = 1, const Axes& dims = {0, 1}) {
  return detail::forward<B>(detail::rot90, x, k, dims);
}

/// The matrix with a vector on its `diagonal`, or that diagonal of a matrix.
template <class B>
Tensor<B> diag(const Tensor<B>& x, std::int64_t diagonal = 0) {
  return detail::forward<B>(detail::diag, x, diagonal);
}

/// The inverse of `diagonal`, with zeros elsewhere.
template <class B>
Tensor<B> diag_embed(const Tensor<B>& x, std::int64_t offset = 0, std::int64_t dim1 = -2,
                     std::int64_t dim2 = -1) {
  return detail::forward<B>(detail::diag_embed, x, offset, dim1, dim2);
}

/// x with `source` in the place of its `diagonal`, or of what `select` gives.
template <class B>
Tensor<B> diagonal_scatter(const Tensor<B>& x, const Tensor<B>& source, std::int64_t offset = 0,
                           std::int64_t dim1 = 0, std::int64_t dim2 = 1) {
  return detail::forward<B>(detail::diagonal_scatter, x, source, offset, dim1, dim2);
}
template <class B>
Tensor<B> select_scatter(const Tensor<B>& x, const Tensor<B>& source, std::int64_t dim, std::int64_t index) {
  return detail::forward<B>(detail::select_scatter, x, source, dim, index);
}

/// x summed over the axes along which `shape` broadcasts to it.
template <class B>
Tensor<B> sum_to_size(const Tensor<B>& x, const Shape& shape) {
  return detail::forward<B>(detail::sum_to_size, x, shape);
}

/// The coordinates in `shape` of row-major positions, one tensor for each axis.
template <class B>
std::vector<Tensor<B>> unravel_index(const Tensor<B>& indices, const Shape& shape) {
  return detail::forward<B>(detail::unravel_index, indices, shape);
}

/// The rows and the columns, [2, count], of the elements that `tril` or `triu` keeps.
template <class B = Default>
Tensor<B> tril_indices(std::int64_t rows, std::int64_t columns, std::int64_t offset = 0,
                       const TensorOptions<B>& options = {}) {
  return detail::typed<B>(detail::triangle_indices(detail::executor_at<B>(options.device), {rows, columns},
                                                   offset, false, options.dtype));
}
template <class B = Default>
Tensor<B> triu_indices(std::int64_t rows, std::int64_t columns, std::int64_t offset = 0,
                       const TensorOptions<B>& options = {}) {
  return detail::typed<B>(detail::triangle_indices(detail::executor_at<B>(options.device), {rows, columns},
                                                   offset, true, options.dtype));
}

}  // namespace kiln
