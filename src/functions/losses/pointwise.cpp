// The losses that compare two tensors element by element. Each computes in at least f32 and rounds once.
#include <utility>

#include "core/shape_math.hpp"
#include "functions/losses/reduce_losses.hpp"
#include "kiln/ops/nn_functions.hpp"

namespace kiln::detail {
namespace {

DType dtype_of_loss(std::string_view op, const AnyTensor& input, const AnyTensor& target) {
  // Broadcasting [N, 1] against [N] is the classic silent mistake here, so it is refused.
  if (input.shape() != target.shape())
    fail("{}: shapes differ: {} and {}", op, input.shape(), target.shape());
  const DType dtype = promote_types(input.dtype(), target.dtype());
  if (!is_floating(dtype)) fail("{}: expected a floating dtype, got {}", op, dtype);
  return dtype;
}

/// An optional weight, with the shape and dtype of `losses`.
AnyTensor weight_for(std::string_view op, std::string_view name, AnyTensor weight, const AnyTensor& losses) {
  if (!weight.defined()) return weight;
  if (!broadcasts_to(weight.shape(), losses.shape()))
    fail("{}: expected a {} that broadcasts to {}, got {}", op, name, losses.shape(), weight.shape());
  return expand(cast(std::move(weight), losses.dtype()), losses.shape());
}

/// The divisor of a weighted mean, which differs among PyTorch's losses.
enum class Over : std::uint8_t { count, weights };

template <class Penalty>
AnyTensor loss_of_difference(std::string_view op, AnyTensor input, AnyTensor target, Reduction reduction,
                             AnyTensor weight, Over over, const Penalty& penalty) {
  if (broadcasts_to(target.shape(), input.shape())) target = expand(std::move(target), input.shape());
  const DType dtype = dtype_of_loss(op, input, target);
  AnyTensor losses = penalty(widen(std::move(input)) - widen(std::move(target)));
  weight = weight_for(op, "weight", std::move(weight), losses);
  if (weight.defined()) losses = std::move(losses) * weight;
  return cast(reduce_losses(op, std::move(losses), reduction,
                            over == Over::weights ? total_weight_for(reduction, weight) : AnyTensor()),
              dtype);
}

AnyTensor magnitude(const AnyTensor& difference) { return map(Fn::abs, difference); }

/// One formula for both branches, since the gradient of an unused square would be NaN at infinity.
AnyTensor huber(const AnyTensor& difference, double delta) {
  const AnyTensor slope =
      where(map(Fn::ge, magnitude(difference), delta), map(Fn::sign, difference) * delta, difference);
  return slope * (difference - slope * 0.5);
}

}  // namespace

AnyTensor mse_loss(AnyTensor input, AnyTensor target, Reduction reduction, AnyTensor weight) {
  return loss_of_difference("mse_loss", std::move(input), std::move(target), reduction, std::move(weight),
                            Over::weights, [](const AnyTensor& d) { return d * d; });
}

AnyTensor l1_loss(AnyTensor input, AnyTensor target, Reduction reduction, AnyTensor weight) {
  return loss_of_difference("l1_loss", std::move(input), std::move(target), reduction, std::move(weight),
                            Over::weights, magnitude);
}

AnyTensor smooth_l1_loss(AnyTensor input, AnyTensor target, Reduction reduction, double beta) {
  if (!(beta >= 0)) fail("smooth_l1_loss: expected a beta of at least 0, got {}", beta);
  return loss_of_difference(
      "smooth_l1_loss", std::move(input), std::move(target), reduction, {}, Over::count,
      [&](const AnyTensor& d) {
        return beta == 0 ? magnitude(d) : beta == 1 ? huber(d, 1) : huber(d, beta) / beta;
      });
}

AnyTensor huber_loss(AnyTensor input, AnyTensor target, Reduction reduction, double delta, AnyTensor weight) {
  if (!(delta > 0)) fail("huber_loss: expected a positive delta, got {}", delta);
  return loss_of_difference("huber_loss", std::move(input), std::move(target), reduction, std::move(weight),
                            Over::count, [&](const AnyTensor& d) { return huber(d, delta); });
}

AnyTensor binary_cross_entropy_with_logits(AnyTensor logits, AnyTensor target, AnyTensor weight,
                                           Reduction reduction, AnyTensor pos_weight) {
  constexpr std::string_view op = "binary_cross_entropy_with_logits";
  const DType dtype = dtype_of_loss(op, logits, target);
  const AnyTensor x = cast(std::move(logits), compute_type(dtype));
  const AnyTensor y = cast(std::move(target), compute_type(dtype));
  weight = weight_for(op, "weight", std::move(weight), x);
  pos_weight = weight_for(op, "pos_weight", std::move(pos_weight), x);

  AnyTensor log_probability = map(Fn::logsigmoid, x);
  if (pos_weight.defined())
    log_probability = std::move(log_probability) * ((std::move(pos_weight) - 1) * y + 1);
  AnyTensor losses = (1 - y) * x - std::move(log_probability);
  if (weight.defined()) losses = std::move(losses) * std::move(weight);
  return cast(reduce_losses(op, std::move(losses), reduction), dtype);
}

AnyTensor kl_div(AnyTensor input, AnyTensor target, Reduction reduction, bool log_target) {
  const DType dtype = dtype_of_loss("kl_div", input, target);
  const std::int64_t samples = input.rank() == 0 ? 1 : input.shape()[0];
  const AnyTensor x = cast(std::move(input), compute_type(dtype));
  const AnyTensor y = cast(std::move(target), compute_type(dtype));
  AnyTensor losses = log_target ? exp(y) * (y - x) : y * (where(equal(y, 0), 0, log(y)) - x);
  return cast(reduction == Reduction::batchmean ? sum(std::move(losses)) / samples
                                                : reduce_losses("kl_div", std::move(losses), reduction),
              dtype);
}

}  // namespace kiln::detail
