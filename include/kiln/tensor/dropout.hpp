#pragma once

#include <utility>

#include "kiln/tensor/tensor.hpp"

namespace kiln {
namespace detail {

AnyTensor dropout(AnyTensor x, double p, bool training);

}  // namespace detail

/// In training, zeroes each element with probability `p` and divides the rest by `1 - p`; else returns x.
template <class B>
Tensor<B> dropout(Tensor<B> x, double p = 0.5, bool training = true) {
  return detail::TensorAccess::wrap<B>(detail::dropout(detail::erase(std::move(x)), p, training));
}

}  // namespace kiln
