// The optimizers' formulas, which are PyTorch's.
#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/definitions.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// An update's inputs in the compute type.
struct Update {
  explicit Update(AnyTensors& inputs)
      : dtype(inputs[0].dtype()),
        parameter(widen(std::move(inputs[0]))),
        gradient(widen(std::move(inputs[1]))),
        lr(std::move(inputs[2])) {
    if (inputs.size() == 3) return;
    for (std::size_t i = 3; i + 1 < inputs.size(); ++i) moments.push_back(std::move(inputs[i]));
    step = std::move(inputs.back()) + 1;
  }

  void decay_through_gradient(double weight_decay) {
    if (weight_decay != 0) gradient = std::move(gradient) + parameter * weight_decay;
  }
  void decay_directly(double weight_decay) { parameter = std::move(parameter) * (1 - lr * weight_decay); }

  /// Moves a moment towards `value`, and returns it.
  const AnyTensor& average(std::size_t moment, double memory, AnyTensor value) {
    return moments[moment] = std::move(moments[moment]) * memory + std::move(value) * (1 - memory);
  }

  /// The results, with `change` taken from the parameter.
  AnyTensors finish(AnyTensor change) {
    AnyTensors results = AnyTensors::of(cast(std::move(parameter) - std::move(change), dtype));
    for (AnyTensor& moment : moments) results.push_back(std::move(moment));
    if (step.defined()) results.push_back(std::move(step));
    return results;
  }

  DType dtype;
  AnyTensor parameter;
  AnyTensor gradient;
  AnyTensor lr;
  AnyTensors moments;
  /// Counts this one too.
  AnyTensor step;
};

/// `1 - beta^step`, without the cancellation that would cost the early steps half their digits.
AnyTensor bias_correction(double beta, const AnyTensor& step) {
  return -map(Fn::expm1, step * std::log(beta));
}

/// A matrix with the singular vectors of `x` and singular values near 1, by Newton and Schulz's iteration.
/// Its coefficients are chosen to bear bf16.
AnyTensor orthogonalized(const MuonUpdate& op, AnyTensor x) {
  if (x.shape()[0] > x.shape()[1]) return transpose(orthogonalized(op, transpose(std::move(x), 0, 1)), 0, 1);
  const auto [a, b, c] = op.coefficients;
  x = cast(x / map(Fn::maximum, sqrt(sum(square(x))), op.eps), DType::bf16);
  for (int i = 0; i < op.iterations; ++i) {
    const AnyTensor gram = matmul(x, transpose(x, 0, 1));
    AnyTensor polynomial = cast(widen(gram) * b + widen(matmul(gram, gram)) * c, DType::bf16);
    x = cast(widen(x) * a + widen(matmul(std::move(polynomial), x)), DType::bf16);
  }
  return x;
}

}  // namespace

AnyTensors define(const SgdUpdate& op, AnyTensors& inputs) {
  Update u(inputs);
  u.decay_through_gradient(op.weight_decay);
  if (op.momentum == 0) return u.finish(u.gradient * u.lr);
  // The first gradient becomes the velocity undamped.
  AnyTensor damped =
      op.dampening == 0 ? u.gradient : where(equal(u.step, 1), u.gradient, u.gradient * (1 - op.dampening));
  const AnyTensor& velocity = u.moments[0] = u.moments[0] * op.momentum + std::move(damped);
  return u.finish((op.nesterov ? u.gradient + velocity * op.momentum : velocity) * u.lr);
}

AnyTensors define(const AdamUpdate& op, AnyTensors& inputs) {
  Update u(inputs);
  if (!op.decouples) u.decay_through_gradient(op.weight_decay);
  const AnyTensor steps = cast(u.step, u.gradient.dtype());
  const AnyTensor mean = u.average(0, op.beta1, u.gradient);
  AnyTensor mean_square = u.average(1, op.beta2, square(u.gradient));
  if (op.amsgrad) mean_square = u.moments[2] = map(Fn::maximum, u.moments[2], mean_square);
  AnyTensor spread = sqrt(mean_square) * map(Fn::rsqrt, bias_correction(op.beta2, steps)) + op.eps;
  AnyTensor change = mean / std::move(spread) * (u.lr / bias_correction(op.beta1, steps));
  if (op.decouples) u.decay_directly(op.weight_decay);
  return u.finish(std::move(change));
}

AnyTensors define(const RmsPropUpdate& op, AnyTensors& inputs) {
  Update u(inputs);
  u.decay_through_gradient(op.weight_decay);
  AnyTensor variance = u.average(0, op.alpha, square(u.gradient));
  if (op.centered) variance = variance - square(u.average(u.moments.size() - 1, op.alpha, u.gradient));
  AnyTensor direction = u.gradient / (sqrt(std::move(variance)) + op.eps);
  if (op.momentum != 0) direction = u.moments[1] = u.moments[1] * op.momentum + direction;
  return u.finish(std::move(direction) * u.lr);
}

AnyTensors define(const AdagradUpdate& op, AnyTensors& inputs) {
  Update u(inputs);
  u.decay_through_gradient(op.weight_decay);
  u.moments[0] = u.moments[0] + square(u.gradient);
  AnyTensor rate = u.lr / (1 + cast(u.step - 1, u.lr.dtype()) * op.lr_decay);
  return u.finish(u.gradient / (sqrt(u.moments[0]) + op.eps) * std::move(rate));
}

AnyTensors define(const MuonUpdate& op, AnyTensors& inputs) {
  Update u(inputs);
  const AnyTensor mean = u.average(0, op.momentum, u.gradient);
  AnyTensor direction =
      orthogonalized(op, op.nesterov ? u.gradient * (1 - op.momentum) + mean * op.momentum : mean);
  const auto rows = static_cast<double>(mean.shape()[0]);
  const auto columns = static_cast<double>(mean.shape()[1]);
  const double gain =
      op.matches_adamw ? 0.2 * std::sqrt(std::max(rows, columns)) : std::sqrt(std::max(1.0, rows / columns));
  u.decay_directly(op.weight_decay);
  return u.finish(cast(std::move(direction), mean.dtype()) * (u.lr * gain));
}

}  // namespace kiln::detail
