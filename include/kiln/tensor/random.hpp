#pragma once

#include <cstdint>

#include "kiln/tensor/creation.hpp"

namespace kiln {
namespace detail {

/// Draws from the executor's stream and advances it.
AnyTensor random(Executor& executor, const ops::Random& op);

template <class B>
Tensor<B> random(ops::Random::Distribution distribution, const Shape& shape,
                 const TensorOptions<B>& options) {
  return typed<B>(
      random(executor_at<B>(options.device), {{shape, options.dtype.value_or(DType::f32)}, distribution}));
}

}  // namespace detail

/// Restarts the random stream of every device. One seed gives the same stream on each; a program starts with
/// seed 0.
void manual_seed(std::uint64_t seed);

/// Random numbers that are uniform in [0, 1), f32 by default.
template <class B = Default>
Tensor<B> rand(const Shape& shape, const TensorOptions<B>& options = {}) {
  return detail::random(ops::Random::Distribution::uniform, shape, options);
}

/// Random numbers from the standard normal distribution, f32 by default.
template <class B = Default>
Tensor<B> randn(const Shape& shape, const TensorOptions<B>& options = {}) {
  return detail::random(ops::Random::Distribution::normal, shape, options);
}

}  // namespace kiln
