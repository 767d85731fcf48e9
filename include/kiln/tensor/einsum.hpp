#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/tensor/indexing.hpp"

namespace kiln {

/// The matrix of `a[i] * b[j]`, for two vectors.
template <class B>
Tensor<B> outer(Tensor<B> a, Tensor<B> b) {
  return detail::typed<B>(detail::outer(detail::erase(std::move(a)), detail::erase(std::move(b))));
}

/// A sum of products in Einstein's notation, in the operands' promoted dtype:
///
///     einsum("bij,bjk->bik", {a, b})
///
/// `...` stands for the axes that have no letter, and sizes of 1 broadcast. Without `->`, the result has
/// those axes and then the letters that occur once, in ASCII order. The operands are multiplied from left to
/// right.
template <class B>
Tensor<B> einsum(std::string_view equation, std::vector<Tensor<B>> operands) {
  detail::AnyTensors erased;
  for (Tensor<B>& operand : operands) erased.push_back(detail::take_cast_down(operand));
  return detail::TensorAccess::wrap<B>(detail::einsum(equation, erased));
}
template <class B>
Tensor<B> einsum(std::string_view equation, std::initializer_list<Tensor<B>> operands) {
  return einsum(equation, std::vector(operands));
}

}  // namespace kiln
