#pragma once

#include <utility>

#include "kiln/ops/nn_functions.hpp"
#include "kiln/tensor/tensor.hpp"

namespace kiln {

/// The rows of `weight` [rows, D] that `indices` name, as [indices' sizes..., D]. An index out of range is
/// reported by the device.
template <class B>
Tensor<B> embedding(Tensor<B> indices, Tensor<B> weight, const EmbeddingOptions& options = {}) {
  return detail::typed<B>(
      detail::embedding(detail::erase(std::move(indices)), detail::erase(std::move(weight)), options));
}

/// Rotates pairs of features of x [..., T, D] by angles that grow with the position. `positions` are [T], or
/// start with the leading axes of x and end with T: [B, T] serves every head of [B, H, T, D]. Sizes of 1
/// broadcast. Undefined `positions` count from 0.
template <class B>
Tensor<B> rotary_embedding(Tensor<B> x, Tensor<B> positions = {}, const RotaryOptions& options = {}) {
  return detail::typed<B>(
      detail::rotary_embedding(detail::erase(std::move(x)), detail::erase(std::move(positions)), options));
}

}  // namespace kiln
