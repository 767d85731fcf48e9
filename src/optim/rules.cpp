// The built-in rules, with PyTorch's formulas. Checkpoints store the names of their options and moments.
#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <utility>

#include "kiln/ops/elementwise.hpp"
#include "kiln/optim/options.hpp"
#include "ops/operators.hpp"
#include "optim/update.hpp"

namespace kiln::optim {

using namespace detail;

namespace {

/// Lists options that cannot be negative.
void list_amounts(Description& about, std::initializer_list<std::pair<const char*, double&>> amounts) {
  for (const auto& [key, field] : amounts) {
    require_non_negative(about.name, key, field);
    about.option(key, field);
  }
}

void require_below_one(const Description& about, std::string_view option, double value) {
  if (value >= 1) fail("{}: expected a {} below 1, got {}", about.name, option, value);
}

void decay_through_gradient(AnyUpdate& u, double weight_decay) {
  if (weight_decay != 0) u.gradient = std::move(u.gradient) + u.parameter * weight_decay;
}

void decay_directly(AnyUpdate& u, double weight_decay) {
  u.parameter = std::move(u.parameter) * (1 - u.lr * weight_decay);
}

void descend(AnyUpdate& u, AnyTensor change) { u.parameter = std::move(u.parameter) - std::move(change); }

/// Moves an exponential moving average towards `value`, and returns it.
const AnyTensor& average(AnyTensor& moment, double memory, AnyTensor value) {
  return moment = std::move(moment) * memory + std::move(value) * (1 - memory);
}

/// `average` in one op. It would turn an infinite moment into NaN, so it is not for squares.
const AnyTensor& mean_of(AnyTensor& moment, double memory, AnyTensor value) {
  return moment = map(Fn::lerp, std::move(moment), std::move(value), 1 - memory);
}

/// `1 - beta^step`, without the cancellation that would cost the early steps half their digits.
AnyTensor bias_correction(double beta, const AnyTensor& step) {
  return -map(Fn::expm1, step * std::log(beta));
}

/// Approximates `x` with its singular values set to 1, by a Newton-Schulz iteration that is stable in bf16.
AnyTensor orthogonalized(const MuonOptions& options, AnyTensor x) {
  if (x.shape()[0] > x.shape()[1])
    return transpose(orthogonalized(options, transpose(std::move(x), 0, 1)), 0, 1);
  const auto [a, b, c] = options.ns_coefficients;
  x = cast(x / map(Fn::maximum, sqrt(sum(square(x))), options.eps), DType::bf16);
  for (int i = 0; i < options.ns_steps; ++i) {
    const AnyTensor gram = matmul(x, transpose(x, 0, 1));
    AnyTensor polynomial = cast(widen(gram) * b + widen(matmul(gram, gram)) * c, DType::bf16);
    x = cast(widen(x) * a + widen(matmul(std::move(polynomial), x)), DType::bf16);
  }
  return x;
}

void describe_adam(auto& options, Description& about) {
  list_amounts(about, {{"beta1", options.betas[0]},
                       {"beta2", options.betas[1]},
                       {"eps", options.eps},
                       {"weight_decay", options.weight_decay}});
  about.option("amsgrad", options.amsgrad);
  for (const double beta : options.betas) require_below_one(about, "beta", beta);
  about.moment("exp_avg");
  about.moment("exp_avg_sq");
  if (options.amsgrad) about.moment("max_exp_avg_sq");
}

AnyTensor adam_change(const auto& options, AnyUpdate& u) {
  const auto [beta1, beta2] = options.betas;
  const AnyTensor steps = cast(u.step, u.gradient.dtype());
  const AnyTensor mean = mean_of(u.moments[0], beta1, u.gradient);
  AnyTensor mean_square = average(u.moments[1], beta2, square(u.gradient));
  if (options.amsgrad) mean_square = u.moments[2] = map(Fn::maximum, u.moments[2], mean_square);
  AnyTensor spread = sqrt(mean_square) * map(Fn::rsqrt, bias_correction(beta2, steps)) + options.eps;
  return mean / std::move(spread) * (u.lr / bias_correction(beta1, steps));
}

}  // namespace

void SgdOptions::describe(Description& about) {
  about.name = "Sgd";
  list_amounts(about, {{"momentum", momentum}, {"dampening", dampening}, {"weight_decay", weight_decay}});
  about.option("nesterov", nesterov);
  if (nesterov && (momentum == 0 || dampening != 0))
    fail("Sgd: nesterov needs momentum and no dampening, got {} and {}", momentum, dampening);
  if (momentum != 0) about.moment("momentum_buffer");
}

void SgdOptions::update(AnyUpdate& u) const {
  decay_through_gradient(u, weight_decay);
  if (momentum == 0) return descend(u, u.gradient * u.lr);
  // The first gradient becomes the velocity undamped.
  AnyTensor damped =
      dampening == 0 ? u.gradient : where(equal(u.step, 1), u.gradient, u.gradient * (1 - dampening));
  const AnyTensor& velocity = u.moments[0] = u.moments[0] * momentum + std::move(damped);
  descend(u, (nesterov ? u.gradient + velocity * momentum : velocity) * u.lr);
}

void AdamOptions::describe(Description& about) {
  about.name = "Adam";
  describe_adam(*this, about);
}

void AdamOptions::update(AnyUpdate& u) const {
  decay_through_gradient(u, weight_decay);
  descend(u, adam_change(*this, u));
}

void AdamWOptions::describe(Description& about) {
  about.name = "AdamW";
  describe_adam(*this, about);
}

void AdamWOptions::update(AnyUpdate& u) const {
  AnyTensor change = adam_change(*this, u);
  decay_directly(u, weight_decay);
  descend(u, std::move(change));
}

void RmsPropOptions::describe(Description& about) {
  about.name = "RmsProp";
  list_amounts(about,
               {{"alpha", alpha}, {"eps", eps}, {"weight_decay", weight_decay}, {"momentum", momentum}});
  about.option("centered", centered);
  require_below_one(about, "smoothing alpha", alpha);
  about.moment("square_avg");
  if (momentum != 0) about.moment("momentum_buffer");
  if (centered) about.moment("grad_avg");
}

void RmsPropOptions::update(AnyUpdate& u) const {
  decay_through_gradient(u, weight_decay);
  AnyTensor variance = average(u.moments[0], alpha, square(u.gradient));
  if (centered) variance = variance - square(average(u.moments.back(), alpha, u.gradient));
  AnyTensor direction = u.gradient / (sqrt(std::move(variance)) + eps);
  if (momentum != 0) direction = u.moments[1] = u.moments[1] * momentum + direction;
  descend(u, std::move(direction) * u.lr);
}

void AdagradOptions::describe(Description& about) {
  about.name = "Adagrad";
  list_amounts(about, {{"lr_decay", lr_decay},
                       {"weight_decay", weight_decay},
                       {"initial_accumulator_value", initial_accumulator_value},
                       {"eps", eps}});
  about.moment("sum", initial_accumulator_value);
}

void AdagradOptions::update(AnyUpdate& u) const {
  decay_through_gradient(u, weight_decay);
  u.moments[0] = u.moments[0] + square(u.gradient);
  AnyTensor rate = u.lr / (1 + cast(u.step - 1, u.lr.dtype()) * lr_decay);
  descend(u, u.gradient / (sqrt(u.moments[0]) + eps) * std::move(rate));
}

void MuonOptions::describe(Description& about) {
  about.name = "Muon";
  about.takes_only_matrices = true;
  list_amounts(about, {{"weight_decay", weight_decay}, {"momentum", momentum}, {"eps", eps}});
  about.option("nesterov", nesterov);
  about.option("ns_a", ns_coefficients[0]);
  about.option("ns_b", ns_coefficients[1]);
  about.option("ns_c", ns_coefficients[2]);
  about.option("ns_steps", ns_steps);
  about.option("adjust_lr_fn", adjust_lr_fn);
  require_below_one(about, "momentum", momentum);
  if (ns_steps < 0 || ns_steps > 99) fail("the option ns_steps cannot be {}", ns_steps);
  if (adjust_lr_fn > Adjustment::match_rms_adamw)
    fail("the option adjust_lr_fn cannot be {}", static_cast<int>(adjust_lr_fn));
  about.moment("momentum_buffer");
}

void MuonOptions::update(AnyUpdate& u) const {
  const AnyTensor mean = average(u.moments[0], momentum, u.gradient);
  AnyTensor direction =
      orthogonalized(*this, nesterov ? u.gradient * (1 - momentum) + mean * momentum : mean);
  const auto rows = static_cast<double>(mean.shape()[0]);
  const auto columns = static_cast<double>(mean.shape()[1]);
  const double gain = adjust_lr_fn == Adjustment::match_rms_adamw ? 0.2 * std::sqrt(std::max(rows, columns))
                                                                  : std::sqrt(std::max(1.0, rows / columns));
  decay_directly(u, weight_decay);
  descend(u, cast(std::move(direction), mean.dtype()) * (u.lr * gain));
}

}  // namespace kiln::optim
