#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "kiln/dispatch/dispatch.hpp"
#include "kiln/tensor/tensor.hpp"

namespace kiln {
namespace detail {
AnyTensor accuracy(AnyTensor logits, AnyTensor targets, std::int64_t ignore_index);
}

/// One-element tensors under their names, each a mean over a batch. The first is the loss.
template <class B = Default>
using Metrics = std::vector<std::pair<std::string, Tensor<B>>>;

/// The fraction of the targets that the `logits` [N, C, ...] predict, in f32. Targets are classes [N, ...] or
/// [N, 1, ...], or probabilities of the logits' shape. Classes that are negative or `ignore_index` do not
/// count. A single logit, as in [N] or [N, 1], predicts class 1 where it is positive.
template <class B>
Tensor<B> accuracy(const Tensor<B>& logits, const Tensor<B>& targets, std::int64_t ignore_index = -100) {
  return detail::typed<B>(detail::accuracy(detail::erase(logits), detail::erase(targets), ignore_index));
}

}  // namespace kiln
