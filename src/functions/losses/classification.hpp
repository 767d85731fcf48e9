#pragma once

#include <cstdint>
#include <string_view>

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// Each sample's loss in at least f32, and its weight in their mean. Both are [N, 1].
struct SampleLosses {
  AnyTensor losses;
  AnyTensor weights;
};

/// The cross-entropy of `logits` [N, C] against class numbers [N], before its reduction. Errors name `op`.
SampleLosses sample_cross_entropies(std::string_view op, AnyTensor logits, AnyTensor target, AnyTensor weight,
                                    std::int64_t ignore_index, double label_smoothing);

}  // namespace kiln::detail
