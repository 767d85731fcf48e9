#pragma once

#include "kiln/ops/composite/fwd.hpp"

namespace kiln::ops {

/// (logits [N, C, ...], target [N, 1, ...] of i64) -> (loss, row maximum, log of the sum of shifted
/// exponentials), each [N, 1, ...] and at least f32. The loss is 0 where the target is `ignore_index`.
/// Only the loss is differentiable.
struct CrossEntropy {
  std::int64_t ignore_index = -100;

  std::string_view name() const { return "cross_entropy"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;

  friend bool operator==(const CrossEntropy&, const CrossEntropy&) = default;
};

/// (gradient, logits, target, row maximum, log of the sum) -> the gradient of `loss`'s logits.
struct CrossEntropyGrad {
  CrossEntropy loss;

  std::string_view name() const { return "cross_entropy_grad"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;

  friend bool operator==(const CrossEntropyGrad&, const CrossEntropyGrad&) = default;
};

}  // namespace kiln::ops
