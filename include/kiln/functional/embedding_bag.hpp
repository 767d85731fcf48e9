#pragma once

#include <cstdint>
#include <optional>

#include "kiln/array/forward.hpp"

namespace kiln {

enum class BagMode : std::uint8_t { sum, mean, max };

struct EmbeddingBagOptions {
  BagMode mode = BagMode::mean;
  /// Whether `offsets` has one more element, which is the end of the last bag.
  bool include_last_offset = false;
  /// A row that is left out of every bag. A negative one counts from the end.
  std::optional<std::int64_t> padding_idx = {};
};

namespace detail {

AnyTensor embedding_bag(const AnyTensor& indices, const AnyTensor& weight, const AnyTensor& offsets,
                        const EmbeddingBagOptions& options, const AnyTensor& per_sample_weights);

}  // namespace detail

/// One row for each bag of `indices`: the rows of a matrix, or the runs of a vector that start at `offsets`.
/// An empty bag gives zeros. `per_sample_weights` scales each looked-up row of a sum.
template <class B>
Tensor<B> embedding_bag(const Tensor<B>& indices, const Tensor<B>& weight, const Tensor<B>& offsets = {},
                        const EmbeddingBagOptions& options = {}, const Tensor<B>& per_sample_weights = {}) {
  return detail::forward<B>(detail::embedding_bag, indices, weight, offsets, options, per_sample_weights);
}

}  // namespace kiln
