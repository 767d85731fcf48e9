#pragma once

#include <cstdint>
#include <functional>

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// The loss after a step of some length along a line.
struct Trial {
  double length = 0;
  double loss = 0;
  /// The loss's derivative by the length.
  double slope = 0;
  AnyTensor gradient;
};

/// A trial that meets the strong Wolfe conditions, or the best one if `budget` calls find none or the
/// interval shrinks to `resolution`. The loss falls at `start`.
Trial search_strong_wolfe(const std::function<Trial(double)>& try_length, const Trial& start,
                          double first_length, double resolution, std::int64_t budget);

}  // namespace kiln::detail
