#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "kiln/tensor/tensor.hpp"

// Parts, repetitions and reorderings of a tensor. The basic views are members of `Tensor`.
namespace kiln {
namespace detail {

template <class B>
std::vector<Tensor<B>> wrap_each(AnyTensors parts) {
  std::vector<Tensor<B>> tensors;
  tensors.reserve(parts.size());
  for (AnyTensor& part : parts) tensors.push_back(TensorAccess::wrap<B>(std::move(part)));
  return tensors;
}

}  // namespace detail

/// `x.expand(shape)`.
template <class B>
Tensor<B> broadcast_to(const Tensor<B>& x, const Shape& shape) {
  return x.expand(shape);
}

/// A view of `length` positions of axis `dim`. `start` may count from the end.
template <class B>
Tensor<B> narrow(Tensor<B> x, std::int64_t dim, std::int64_t start, std::int64_t length) {
  return detail::TensorAccess::wrap<B>(detail::narrow(detail::erase(std::move(x)), dim, start, length));
}

/// Views of `size` positions of axis `dim` each; the last may be shorter.
template <class B>
std::vector<Tensor<B>> split(const Tensor<B>& x, std::int64_t size, std::int64_t dim = 0) {
  return detail::wrap_each<B>(detail::split(detail::erase(x), size, dim));
}

/// Views of these `sizes` along `dim`, which must add up to the axis.
template <class B>
std::vector<Tensor<B>> split(const Tensor<B>& x, const std::vector<std::int64_t>& sizes,
                             std::int64_t dim = 0) {
  return detail::wrap_each<B>(detail::split(detail::erase(x), sizes, dim));
}
template <class B>
std::vector<Tensor<B>> split(const Tensor<B>& x, std::initializer_list<std::int64_t> sizes,
                             std::int64_t dim = 0) {
  return split(x, std::vector(sizes), dim);
}

/// `split` by the least size that makes at most `chunks` parts.
template <class B>
std::vector<Tensor<B>> chunk(const Tensor<B>& x, std::int64_t chunks, std::int64_t dim = 0) {
  return detail::wrap_each<B>(detail::chunk(detail::erase(x), chunks, dim));
}

/// The elements whose position along `dim2` is `offset` above that along `dim1`, as a new last axis in place
/// of those two. A view if the two are neighbours in a row-major tensor.
template <class B>
Tensor<B> diagonal(Tensor<B> x, std::int64_t offset = 0, std::int64_t dim1 = 0, std::int64_t dim2 = 1) {
  return detail::typed<B>(detail::diagonal(detail::erase(std::move(x)), offset, dim1, dim2));
}

/// The matrices in the last two axes with zeros above the `diagonal`, which counts upwards from the main one.
template <class B>
Tensor<B> tril(Tensor<B> x, std::int64_t diagonal = 0) {
  return detail::typed<B>(detail::triangle(detail::erase(std::move(x)), diagonal, /*upper=*/false));
}

/// The matrices in the last two axes with zeros below the `diagonal`, which counts as in `tril`.
template <class B>
Tensor<B> triu(Tensor<B> x, std::int64_t diagonal = 0) {
  return detail::typed<B>(detail::triangle(detail::erase(std::move(x)), diagonal, /*upper=*/true));
}

/// x with its order reversed along each of `dims`.
template <class B>
Tensor<B> flip(Tensor<B> x, const Axes& dims) {
  return detail::TensorAccess::wrap<B>(detail::flip(detail::erase(std::move(x)), dims));
}

/// x shifted cyclically by `shifts[i]` along `dims[i]`. Without `dims`, it is shifted as if flattened.
template <class B>
Tensor<B> roll(Tensor<B> x, const Sizes& shifts, const Axes& dims = {}) {
  return detail::TensorAccess::wrap<B>(detail::roll(detail::erase(std::move(x)), shifts, dims));
}

/// x repeated `counts[i]` times along each of its last axes. Extra counts add leading axes.
template <class B>
Tensor<B> tile(Tensor<B> x, const Sizes& counts) {
  return detail::TensorAccess::wrap<B>(detail::tile(detail::erase(std::move(x)), counts));
}

/// x with each position of axis `dim` repeated consecutively. Without `dim`, x is flattened first.
template <class B>
Tensor<B> repeat_interleave(Tensor<B> x, std::int64_t repeats, std::optional<std::int64_t> dim = {}) {
  return detail::TensorAccess::wrap<B>(
      detail::repeat_interleave(detail::erase(std::move(x)), repeats, dim, {}));
}

/// `repeat_interleave` with a count for each position. Waits for the device unless `output_size` is given.
template <class B>
Tensor<B> repeat_interleave(Tensor<B> x, Tensor<B> repeats, std::optional<std::int64_t> dim = {},
                            std::optional<std::int64_t> output_size = {}) {
  return detail::typed<B>(detail::repeat_interleave(detail::erase(std::move(x)),
                                                    detail::erase(std::move(repeats)), dim, output_size));
}

}  // namespace kiln
