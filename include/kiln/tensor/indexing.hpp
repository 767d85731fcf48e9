#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "kiln/tensor/operators.hpp"

// An index is an i64 or i32 tensor of positions from 0. One that is out of range touches no memory; the
// device reports it at the next read or `sync`, and reading a result that depends on it throws.
namespace kiln {
namespace detail {

template <class B>
AnyTensors erase_each(std::vector<Tensor<B>>& tensors) {
  AnyTensors erased;
  for (Tensor<B>& tensor : tensors) erased.push_back(erase(std::move(tensor)));
  return erased;
}

}  // namespace detail

/// The tensors joined along `dim`, in their promoted dtype.
template <class B>
Tensor<B> cat(std::vector<Tensor<B>> tensors, std::int64_t dim = 0) {
  detail::AnyTensors parts = detail::erase_each(tensors);
  return detail::typed<B>(detail::cat(parts, dim));
}
template <class B>
Tensor<B> cat(std::initializer_list<Tensor<B>> tensors, std::int64_t dim = 0) {
  return cat(std::vector(tensors), dim);
}

/// Tensors of one shape joined along a new axis `dim`.
template <class B>
Tensor<B> stack(std::vector<Tensor<B>> tensors, std::int64_t dim = 0) {
  detail::AnyTensors parts = detail::erase_each(tensors);
  return detail::typed<B>(detail::stack(parts, dim));
}
template <class B>
Tensor<B> stack(std::initializer_list<Tensor<B>> tensors, std::int64_t dim = 0) {
  return stack(std::vector(tensors), dim);
}

/// `x` with `source` in place of `x.slice(dim, start, end, step)`. Writes in place if `x` is moved in.
/// `Dim` is deduced so that no compiler takes the subscripts `{0}` for it.
template <class B, std::integral Dim>
Tensor<B> slice_scatter(Tensor<B> x, Tensor<B> source, Dim dim, std::optional<std::int64_t> start = {},
                        std::optional<std::int64_t> end = {}, std::int64_t step = 1) {
  return detail::typed<B>(detail::slice_scatter(detail::erase(std::move(x)), detail::erase(std::move(source)),
                                                dim, start, end, step));
}

/// `source` in place of all of `x`.
template <class B>
Tensor<B> slice_scatter(Tensor<B> x, Tensor<B> source) {
  return slice_scatter(std::move(x), std::move(source), 0);
}

/// `x` with `source`, a number or a tensor that broadcasts, in place of `x[subscripts]`.
template <class B, detail::OperandOn<B> Source>
Tensor<B> slice_scatter(Tensor<B> x, Source source, std::initializer_list<Subscript> subscripts) {
  return detail::TensorAccess::wrap<B>(detail::index_put(
      detail::erase(std::move(x)), subscripts, detail::take_operand(source), false, "slice_scatter"));
}

/// `x` after `x[subscripts] = values`, or `+=` with `accumulate`, which also adds up repeated positions.
/// Otherwise the last of them wins. `values` is a number or a tensor that broadcasts. With one mask and
/// values that do not vary along it, nothing waits for the device.
template <class B, detail::OperandOn<B> Values>
Tensor<B> index_put(Tensor<B> x, const std::vector<Subscript>& subscripts, Values values,
                    bool accumulate = false) {
  return detail::TensorAccess::wrap<B>(detail::index_put(
      detail::erase(std::move(x)), subscripts, detail::take_operand(values), accumulate, "index_put"));
}

/// For `dim` 1 of a matrix: `result[i][j] = x[i][index[i][j]]`.
template <class B>
Tensor<B> gather(Tensor<B> x, std::int64_t dim, Tensor<B> index) {
  return detail::typed<B>(detail::gather(detail::erase(std::move(x)), dim, detail::erase(std::move(index))));
}

/// The positions `index` of axis `dim`, in that order.
template <class B>
Tensor<B> index_select(Tensor<B> x, std::int64_t dim, Tensor<B> index) {
  return detail::typed<B>(
      detail::index_select(detail::erase(std::move(x)), dim, detail::erase(std::move(index))));
}

/// For `dim` 1 of a matrix: `x` after `x[i][index[i][j]] += source[i][j]`.
template <class B>
Tensor<B> scatter_add(Tensor<B> x, std::int64_t dim, Tensor<B> index, Tensor<B> source) {
  return detail::typed<B>(detail::scatter_add(
      detail::erase(std::move(x)), dim, detail::erase(std::move(index)), detail::erase(std::move(source))));
}

/// For `dim` 1 of a matrix: `x` after `x[i][index[i][j]] = source[i][j]`; `source` may be a number. If
/// several elements go to one place, the last wins, and only it gets a gradient.
template <class B, detail::OperandOn<B> Source>
Tensor<B> scatter(Tensor<B> x, std::int64_t dim, Tensor<B> index, Source source) {
  return detail::typed<B>(detail::scatter(detail::erase(std::move(x)), dim, detail::erase(std::move(index)),
                                          detail::take_operand(source)));
}

/// For `dim` 0: `x` after `x[index[i]] += alpha * source[i]`.
template <class B>
Tensor<B> index_add(Tensor<B> x, std::int64_t dim, Tensor<B> index, Tensor<B> source, Scalar alpha = 1) {
  return detail::typed<B>(detail::index_add(detail::erase(std::move(x)), dim, detail::erase(std::move(index)),
                                            detail::erase(std::move(source)), alpha));
}

/// i64 zeros with a new last axis, and a 1 at each class. With `num_classes` -1 it waits for the device to
/// learn the largest class.
template <class B>
Tensor<B> one_hot(Tensor<B> classes, std::int64_t num_classes = -1) {
  return detail::typed<B>(detail::one_hot(detail::erase(std::move(classes)), num_classes));
}

/// The i64 coordinates, [count, rank], of the elements that are not zero. Waits for the device to learn the
/// count.
template <class B>
Tensor<B> nonzero(Tensor<B> x) {
  return detail::typed<B>(detail::nonzero(detail::erase(std::move(x))));
}

/// The elements where the bool `mask` holds, in a vector; the two broadcast. Waits like `nonzero`.
template <class B>
Tensor<B> masked_select(Tensor<B> x, Tensor<B> mask) {
  return detail::typed<B>(detail::masked_select(detail::erase(std::move(x)), detail::erase(std::move(mask))));
}

}  // namespace kiln
