// The first and the last state use separate matmuls, so neither costs anything when absent or unused.
#include "kiln/tensor/recurrence.hpp"

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/autocast.hpp"
#include "ops/composite/recurrence.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

constexpr std::string_view op = "linear_recurrence";

void check_sequences(const AnyTensor& query, const AnyTensor& key, const AnyTensor& value) {
  if (!is_floating(query.dtype()) || key.dtype() != query.dtype() || value.dtype() != query.dtype())
    fail("{}: expected one floating dtype, got {}, {} and {}", op, query.dtype(), key.dtype(), value.dtype());
  const Shape& q = query.shape();
  const Shape& v = value.shape();
  if (q.rank() != 4 || key.shape() != q || v.rank() != 4 || v[0] != q[0] || (v[1] != 1 && v[1] != q[1]) ||
      v[2] != q[2]) {
    fail("{}: expected a query and a key [B, H, T, N] and a value [B, 1 or H, T, D], got {}, {} and {}", op,
         q, key.shape(), v);
  }
}

AnyTensor checked(std::string_view name, AnyTensor x, const Shape& shape, const AnyTensor& query) {
  if (!x.defined()) return x;
  if (x.shape() != shape || !is_floating(x.dtype()))
    fail("{}: expected a floating {} of shape {}, got {} {}", op, name, shape, x.dtype(), x.shape());
  if (&x.executor() != &query.executor())
    fail("{}: the query is on {}, but the {} on {}", op, query.executor().name(), name, x.executor().name());
  return cast(std::move(x), compute_type(query.dtype()));
}

/// A single time step as element-wise ops and a sum, which fuse into one pass over the state.
AnyTensors one_step(const AnyTensor& query, const AnyTensor& key, const AnyTensor& value, AnyTensor state,
                    const AnyTensor& decay) {
  AnyTensor output = cast(sum(widen(transpose(query, 2, 3)) * state, 2, true), query.dtype());
  state = std::move(state) + widen(transpose(key, 2, 3)) * widen(value);
  if (decay.defined()) state = std::move(state) * reshape(decay, {-1, 1, 1});
  return AnyTensors::of(std::move(output), std::move(state));
}

}  // namespace

AnyTensors linear_recurrence(AnyTensor query, AnyTensor key, AnyTensor value, AnyTensor state,
                             AnyTensor decay) {
  for (AnyTensor* input : {&query, &key, &value}) *input = cast_down(std::move(*input));
  check_sequences(query, key, value);
  Executor& executor = query.executor();
  const std::int64_t heads = query.shape()[1];
  const std::int64_t steps = query.shape()[2];
  const TensorSpec of_state{{query.shape()[0], heads, query.shape()[3], value.shape()[3]},
                            compute_type(query.dtype())};
  state = checked("state", std::move(state), of_state.shape, query);
  decay = checked("decay", std::move(decay), {heads}, query);
  if (steps == 1)
    return one_step(query, key, value, state.defined() ? std::move(state) : full(executor, of_state, 0),
                    decay);

  // The decay's powers for the lags from `first` on, as [H, count, 1].
  const auto powers = [&](std::int64_t first, std::int64_t count, int direction) -> AnyTensor {
    if (!decay.defined()) return {};
    AnyTensor lags = arange(executor, first, first + direction * count, direction, of_state.dtype);
    return decay_weights(decay, reshape(std::move(lags), {count, 1}));
  };
  value = expand(value, with_size(value.shape(), 1, heads));
  AnyTensors inputs{query, key, value};
  if (decay.defined()) inputs.push_back(decay);
  AnyTensor output = std::move(run(executor, ops::Recurrence{decay.defined()}, inputs)[0]);
  AnyTensor last = widen(weighted_outer_sum(std::move(key), std::move(value), powers(steps, steps, -1)));
  if (state.defined()) {
    output = std::move(output) + weighted_product(query, cast(state, query.dtype()), powers(0, steps, 1));
    last = std::move(last) + (decay.defined() ? std::move(state) * powers(steps, 1, 1) : std::move(state));
  }
  return AnyTensors::of(std::move(output), std::move(last));
}

}  // namespace kiln::detail
