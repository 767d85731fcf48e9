#pragma once

#include <string_view>
#include <utility>

#include "core/fail.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {

/// Applies `reduction`. The mean divides by the sum of `weights` if they are defined, else by the count.
inline AnyTensor reduce_losses(std::string_view op, AnyTensor losses, Reduction reduction,
                               AnyTensor weights = {}) {
  if (reduction == Reduction::none) return losses;
  if (reduction == Reduction::sum) return sum(std::move(losses));
  if (reduction != Reduction::mean) fail("{}: expected the reduction none, mean or sum", op);
  if (weights.defined()) return sum(std::move(losses)) / sum(std::move(weights));
  return reduce(ops::Reduce::Kind::mean, std::move(losses), {}, false);
}

}  // namespace kiln::detail
