#include "kiln/nn/init.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/tensor/random.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {

AnyTensor initial_values(std::string_view layer, Executor& executor, const TensorSpec& weight,
                         bool for_bias) {
  check_spec(layer, weight);
  if (!is_floating(weight.dtype)) fail("{}: expected a floating dtype, got {}", layer, weight.dtype);
  const std::int64_t fan_in = drop_axis(weight.shape, 0).numel();
  const double bound = fan_in == 0 ? 0 : 1 / std::sqrt(static_cast<double>(fan_in));
  const TensorSpec drawn{for_bias ? Shape{weight.shape[0]} : weight.shape, compute_type(weight.dtype)};
  return cast(random(executor, {drawn, ops::Random::Distribution::uniform}) * (2 * bound) - bound,
              weight.dtype);
}

}  // namespace kiln::detail
