#pragma once

#include <cstdint>
#include <utility>

#include "kiln/tensor/operators.hpp"

// The activation functions. `tanh` is in math.hpp.
namespace kiln {

/// `maximum(x, 0)`.
template <class B>
Tensor<B> relu(Tensor<B> x) {
  return detail::unary(ops::Fn::relu, x);
}

/// `clamp(x, 0, 6)`.
template <class B>
Tensor<B> relu6(Tensor<B> x) {
  return detail::typed<B>(detail::map(ops::Fn::hardtanh, detail::take_operand(x), 0, 6));
}

/// `clamp`, but with no gradient on a bound.
template <class B>
Tensor<B> hardtanh(Tensor<B> x, Scalar min = -1, Scalar max = 1) {
  return detail::typed<B>(detail::hardtanh(detail::erase(std::move(x)), min, max));
}

/// x where it is positive, else `negative_slope * x`.
template <class B>
Tensor<B> leaky_relu(Tensor<B> x, double negative_slope = 0.01) {
  return detail::typed<B>(detail::map(ops::Fn::leaky_relu, detail::take_operand(x), negative_slope));
}

/// `leaky_relu` with a slope that is learned: one for all of x, or one for each position of axis 1.
template <class B>
Tensor<B> prelu(Tensor<B> x, Tensor<B> weight) {
  return detail::typed<B>(detail::prelu(detail::take_cast_down(x), detail::take_cast_down(weight)));
}

/// x where it is positive, else `alpha * (exp(x) - 1)`.
template <class B>
Tensor<B> elu(Tensor<B> x, double alpha = 1) {
  return detail::typed<B>(detail::map(ops::Fn::elu, detail::take_operand(x), alpha, 1.0));
}

/// x where it is positive, else `alpha * (exp(x / alpha) - 1)`.
template <class B>
Tensor<B> celu(Tensor<B> x, double alpha = 1) {
  return detail::typed<B>(detail::celu(detail::erase(std::move(x)), alpha));
}

/// `elu`, scaled so that it keeps a mean of 0 and a variance of 1.
template <class B>
Tensor<B> selu(Tensor<B> x) {
  return detail::typed<B>(detail::selu(detail::erase(std::move(x))));
}

/// How `gelu` computes the normal distribution.
enum class Approximate : std::uint8_t { none, tanh };

/// x times the standard normal distribution function of x.
template <class B>
Tensor<B> gelu(Tensor<B> x, Approximate approximate = Approximate::none) {
  return detail::typed<B>(detail::gelu(detail::erase(std::move(x)), approximate == Approximate::tanh));
}

/// `1 / (1 + exp(-x))`.
template <class B>
Tensor<B> sigmoid(Tensor<B> x) {
  return detail::unary(ops::Fn::sigmoid, x);
}

/// `log(sigmoid(x))`, without its underflow.
template <class B>
Tensor<B> logsigmoid(Tensor<B> x) {
  return detail::unary(ops::Fn::logsigmoid, x);
}

/// `relu6(x + 3) / 6`.
template <class B>
Tensor<B> hardsigmoid(Tensor<B> x) {
  return detail::unary(ops::Fn::hardsigmoid, x);
}

/// `x * sigmoid(x)`.
template <class B>
Tensor<B> silu(Tensor<B> x) {
  return detail::unary(ops::Fn::silu, x);
}

/// `x * hardsigmoid(x)`.
template <class B>
Tensor<B> hardswish(Tensor<B> x) {
  return detail::unary(ops::Fn::hardswish, x);
}

/// `x * tanh(softplus(x))`.
template <class B>
Tensor<B> mish(Tensor<B> x) {
  return detail::unary(ops::Fn::mish, x);
}

/// `log(1 + exp(beta * x)) / beta`, or x where `beta * x` is above `threshold`.
template <class B>
Tensor<B> softplus(Tensor<B> x, double beta = 1, double threshold = 20) {
  return detail::typed<B>(detail::map(ops::Fn::softplus, detail::take_cast_up(x), beta, threshold));
}

/// `x / (1 + abs(x))`.
template <class B>
Tensor<B> softsign(Tensor<B> x) {
  return detail::typed<B>(detail::softsign(detail::erase(std::move(x))));
}

/// The first half of x along `dim`, times the `sigmoid` of the second.
template <class B>
Tensor<B> glu(Tensor<B> x, std::int64_t dim = -1) {
  return detail::typed<B>(detail::glu(detail::erase(std::move(x)), dim));
}

}  // namespace kiln
