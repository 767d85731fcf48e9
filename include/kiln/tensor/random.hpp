#pragma once

#include <cstdint>
#include <utility>

#include "kiln/tensor/creation.hpp"

namespace kiln {

/// The three steps apply in this order, as in Hugging Face's `generate`.
struct SampleOptions {
  /// Divides the logits. With 0 the likeliest class is taken.
  double temperature = 1;
  /// Keeps this many of the likeliest classes, or all if it is 0.
  std::int64_t top_k = 0;
  /// Keeps the fewest likeliest classes whose probabilities add up to this.
  double top_p = 1;
};

namespace detail {

/// Draws from the executor's stream and advances it.
AnyTensor random(Executor& executor, const ops::Random& op);

template <class B>
Tensor<B> random(ops::Random::Distribution distribution, const Shape& shape,
                 const TensorOptions<B>& options) {
  return typed<B>(
      random(executor_at<B>(options.device), {{shape, options.dtype.value_or(DType::f32)}, distribution}));
}

AnyTensor randint(Executor& executor, std::int64_t low, std::int64_t high, const TensorSpec& spec);
AnyTensor randperm(Executor& executor, std::int64_t count, DType dtype);
AnyTensor bernoulli(AnyTensor probabilities);
AnyTensor multinomial(AnyTensor weights, std::int64_t count, bool replacement);
AnyTensor sample_logits(AnyTensor logits, const SampleOptions& options);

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

/// Random integers that are uniform from `low` up to but not including `high`, i64 by default. `high` is
/// deduced, so that a shape or options in braces are not taken for it.
template <class B = Default>
Tensor<B> randint(std::int64_t low, detail::Count auto high, const Shape& shape,
                  const TensorOptions<B>& options = {}) {
  return detail::typed<B>(detail::randint(detail::executor_at<B>(options.device), low, high,
                                          {shape, options.dtype.value_or(DType::i64)}));
}
template <class B = Default>
Tensor<B> randint(std::int64_t high, const Shape& shape, const TensorOptions<B>& options = {}) {
  return randint<B>(0, high, shape, options);
}

/// `rand`, `randn` and `randint` with the shape of `x`, and by default its dtype and device.
template <class B>
Tensor<B> rand_like(const Tensor<B>& x, const TensorOptions<B>& options = {}) {
  return rand<B>(x.shape(), detail::like(x, options));
}
template <class B>
Tensor<B> randn_like(const Tensor<B>& x, const TensorOptions<B>& options = {}) {
  return randn<B>(x.shape(), detail::like(x, options));
}
template <class B>
Tensor<B> randint_like(const Tensor<B>& x, std::int64_t low, detail::Count auto high,
                       const TensorOptions<B>& options = {}) {
  return randint<B>(low, high, x.shape(), detail::like(x, options));
}
template <class B>
Tensor<B> randint_like(const Tensor<B>& x, std::int64_t high, const TensorOptions<B>& options = {}) {
  return randint_like(x, 0, high, options);
}

/// The integers from 0 up to but not including `count` in a random order, i64 by default.
template <class B = Default>
Tensor<B> randperm(std::int64_t count, const TensorOptions<B>& options = {}) {
  return detail::typed<B>(
      detail::randperm(detail::executor_at<B>(options.device), count, options.dtype.value_or(DType::i64)));
}

/// Draws 1 with each of the `probabilities` and else 0, in their dtype. A probability outside [0, 1] is
/// reported like an index out of range.
template <class B>
Tensor<B> bernoulli(Tensor<B> probabilities) {
  return detail::typed<B>(detail::bernoulli(detail::erase(std::move(probabilities))));
}

/// `num_samples` i64 classes for each row of `weights`, [classes] or [rows, classes], drawn in proportion to
/// them. A weight that is negative or not finite, or too few positive ones, is reported like an index out of
/// range.
template <class B>
Tensor<B> multinomial(Tensor<B> weights, std::int64_t num_samples, bool replacement = false) {
  return detail::typed<B>(detail::multinomial(detail::erase(std::move(weights)), num_samples, replacement));
}

/// An i64 class for each row of `logits` [..., classes], such as a language model's next token. It is drawn
/// on the device. A row without a finite maximum is reported like an index out of range, unless the
/// temperature is 0.
template <class B>
Tensor<B> sample_logits(Tensor<B> logits, const SampleOptions& options = {}) {
  return detail::typed<B>(detail::sample_logits(detail::erase(std::move(logits)), options));
}

}  // namespace kiln
