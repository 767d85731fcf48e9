#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

AnyTensor reduce_losses(AnyTensor losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduce(reduction == Reduction::mean ? ops::Reduce::Kind::mean : ops::Reduce::Kind::sum,
                std::move(losses), {}, false);
}

/// The class weights, shaped to broadcast along axis 1 of the logits.
AnyTensor along_classes(AnyTensor weight, const Shape& logits) {
  if (weight.shape() != Shape{logits[1]}) {
    fail("cross_entropy: expected a weight for each of {} classes, got shape {}", logits[1], weight.shape());
  }
  Shape shape = weight.shape();
  while (shape.rank() < logits.rank() - 1) shape.push_back(1);
  return reshape(std::move(weight), shape);
}

/// The negative log-probabilities, times the class weights if there are any.
AnyTensor weighted_surprisal(AnyTensor logits, const AnyTensor& weight) {
  AnyTensor surprisal = -softmax(widen(std::move(logits)), 1, /*log=*/true);
  return weight.defined() ? std::move(surprisal) * weight : surprisal;
}

AnyTensor loss_of_probabilities(AnyTensor logits, AnyTensor target, const AnyTensor& weight,
                                Reduction reduction, double smoothing) {
  if (smoothing > 0)
    target = widen(std::move(target)) * (1 - smoothing) + smoothing / static_cast<double>(logits.shape()[1]);
  return reduce_losses(sum(weighted_surprisal(std::move(logits), weight) * std::move(target), 1), reduction);
}

AnyTensor loss_of_classes(const AnyTensor& logits, AnyTensor target, const AnyTensor& weight,
                          std::int64_t ignore_index, Reduction reduction, double smoothing) {
  target = unsqueeze(cast(std::move(target), DType::i64), 1);
  const AnyTensor counts = map(Fn::ne, target, ignore_index);
  AnyTensor losses = run(CrossEntropy{ignore_index}, logits, target);

  AnyTensor sample_weight = counts;
  if (weight.defined()) {
    const AnyTensor picked =
        run(ops::Gather{1, "cross_entropy"}, expand(weight, logits.shape()), where(counts, target, 0));
    sample_weight = where(counts, picked, 0);
    losses = std::move(losses) * sample_weight;
  }
  if (smoothing > 0) {
    const AnyTensor uniform = reduce(ops::Reduce::Kind::mean, weighted_surprisal(logits, weight), 1, true);
    losses = std::move(losses) * (1 - smoothing) + where(counts, uniform, 0) * smoothing;
  }
  if (reduction == Reduction::none) return squeeze(std::move(losses), 1);
  AnyTensor total = sum(std::move(losses));
  return reduction == Reduction::sum ? total : total / sum(std::move(sample_weight));
}

}  // namespace

AnyTensor softmax(AnyTensor x, std::int64_t dim, bool log) {
  const Softmax op{wrap_axis(log ? "log_softmax" : "softmax", dim, x.shape()), log};
  return run(op, std::move(x));
}

AnyTensor mse_loss(AnyTensor input, AnyTensor target, Reduction reduction) {
  // Broadcasting [N, 1] against [N] is the classic silent mistake here, so it is refused.
  if (input.shape() != target.shape())
    fail("mse_loss: shapes differ: {} and {}", input.shape(), target.shape());
  const DType dtype = promote_types(input.dtype(), target.dtype());
  if (!is_floating(dtype)) fail("mse_loss: expected a floating dtype, got {}", dtype);
  return cast(reduce_losses(square(widen(std::move(input)) - widen(std::move(target))), reduction), dtype);
}

AnyTensor cross_entropy(AnyTensor logits, AnyTensor target, AnyTensor weight, std::int64_t ignore_index,
                        Reduction reduction, double label_smoothing) {
  const auto [shape, dtype] = logits.spec();
  if (shape.rank() == 0 || !is_floating(dtype) || shape[shape.rank() > 1 ? 1 : 0] == 0) {
    fail("cross_entropy: expected floating logits with at least one class, got {} of shape {}", dtype, shape);
  }
  if (!(label_smoothing >= 0 && label_smoothing <= 1)) {
    fail("cross_entropy: expected label smoothing from 0 to 1, got {}", label_smoothing);
  }
  const bool is_soft = is_floating(target.dtype());
  const Shape expected = is_soft ? shape : drop_axis(shape, shape.rank() > 1 ? 1 : 0);
  if (target.shape() != expected || target.dtype() == DType::boolean) {
    fail(
        "cross_entropy: logits of shape {} need integer classes of shape {} or floating probabilities of "
        "their own "
        "shape, got {} of shape {}",
        shape, drop_axis(shape, shape.rank() > 1 ? 1 : 0), target.dtype(), target.shape());
  }
  if (shape.rank() == 1) {
    logits = unsqueeze(std::move(logits), 0);
    target = unsqueeze(std::move(target), 0);
  }
  if (weight.defined()) weight = along_classes(cast(std::move(weight), compute_type(dtype)), logits.shape());

  AnyTensor loss =
      is_soft
          ? loss_of_probabilities(std::move(logits), std::move(target), weight, reduction, label_smoothing)
          : loss_of_classes(logits, std::move(target), weight, ignore_index, reduction, label_smoothing);
  return cast(shape.rank() == 1 ? reshape(std::move(loss), {}) : std::move(loss), dtype);
}

}  // namespace kiln::detail
