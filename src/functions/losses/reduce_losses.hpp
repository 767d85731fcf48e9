#pragma once

#include <string_view>
#include <utility>

#include "core/fail.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {

/// The sum of `weights` if they are defined and the reduction divides by it.
inline AnyTensor total_weight_for(Reduction reduction, const AnyTensor& weights) {
  return reduction == Reduction::mean && weights.defined() ? sum(weights) : AnyTensor();
}

/// Applies `reduction`. The mean divides by `total_weight` if that is defined, else by the count.
inline AnyTensor reduce_losses(std::string_view op, AnyTensor losses, Reduction reduction,
                               AnyTensor total_weight = {}) {
  if (reduction == Reduction::none) return losses;
  if (reduction == Reduction::sum) return sum(std::move(losses));
  if (reduction != Reduction::mean) fail("{}: expected the reduction none, mean or sum", op);
  if (total_weight.defined()) return sum(std::move(losses)) / std::move(total_weight);
  return reduce(ops::Reduce::Kind::mean, std::move(losses), {}, false);
}

}  // namespace kiln::detail
