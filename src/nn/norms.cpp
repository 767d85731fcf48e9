#include "kiln/nn/norms.hpp"

#include "core/fail.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {

void check_channels(std::string_view layer, int rank, const Shape& input, std::int64_t channels) {
  if ((input.rank() != rank + 2 && !(rank == 1 && input.rank() == 2)) || input[1] != channels)
    fail("{3}{0}d: expected an input [N, {1}] with {0} spatial axes, got {2}", rank, channels, input, layer);
}

std::int64_t checked_groups(std::int64_t groups, std::int64_t channels) {
  if (groups < 1 || channels % groups != 0)
    fail("GroupNorm: cannot divide {} channels into {} groups", channels, groups);
  return groups;
}

void count_batch(const AnyCell& counter) { counter.set(counter.value() + 1); }

}  // namespace kiln::detail
