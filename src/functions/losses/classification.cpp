// Softmax and the losses over classes.
#include "functions/losses/classification.hpp"

#include <utility>

#include "core/shape_math.hpp"
#include "functions/losses/reduce_losses.hpp"
#include "functions/windows/geometry.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/scopes.hpp"

namespace kiln::detail {
namespace {

/// The checked arguments of a loss over classes, with a batch axis even if the caller gave one sample.
class ClassLoss {
 public:
  /// `scores` names the input in errors. Only a loss that `takes_probabilities` allows a floating target.
  ClassLoss(std::string_view op, std::string_view scores, bool takes_probabilities, AnyTensor input,
            AnyTensor target, AnyTensor weight)
      : op_(op), spec_(input.spec()), input_(std::move(input)), target_(std::move(target)) {
    const auto& [shape, dtype] = spec_;
    const int axis = shape.rank() > 1 ? 1 : 0;
    if (shape.rank() == 0 || !is_floating(dtype) || shape[axis] == 0)
      fail("{}: expected floating {} with at least one class, got {} of shape {}", op, scores, dtype, shape);
    const bool fits = is_soft()
                          ? takes_probabilities && target_.shape() == shape
                          : target_.dtype() != DType::boolean && target_.shape() == drop_axis(shape, axis);
    if (!fits) {
      fail("{}: {} of shape {} need integer classes of shape {}{}, got {} of shape {}", op, scores, shape,
           drop_axis(shape, axis), takes_probabilities ? " or floating probabilities of their own shape" : "",
           target_.dtype(), target_.shape());
    }
    if (weight.defined() && weight.shape() != Shape{shape[axis]})
      fail("{}: expected a weight for each of {} classes, got shape {}", op, shape[axis], weight.shape());

    if (shape.rank() == 1) {
      input_ = unsqueeze(std::move(input_), 0);
      target_ = unsqueeze(std::move(target_), 0);
    }
    if (!is_soft()) target_ = unsqueeze(cast(std::move(target_), DType::i64), 1);
    if (weight.defined())
      weight_ = along_axis(cast(std::move(weight), compute_type(dtype)), 1, input_.rank());
  }

  bool is_soft() const { return is_floating(target_.dtype()); }

  AnyTensor of_probabilities(Reduction reduction, double smoothing) const {
    const double share = smoothing / static_cast<double>(input_.shape()[1]);
    const AnyTensor target = smoothing > 0 ? widen(target_) * (1 - smoothing) + share : target_;
    return finish(sum(weighted_surprisal() * target, 1, true), reduction, {});
  }

  AnyTensor of_logits(std::int64_t ignore_index, Reduction reduction, double smoothing) const {
    const AnyTensor counts = map(Fn::ne, target_, ignore_index);
    const AnyTensor weights = sample_weights(counts);
    // The gradient needs the total. With that at hand, it can share the loss's pass over the logits.
    AnyTensor total = total_weight_for(reduction, weights);
    return finish(cross_entropies(ignore_index, counts, weights, smoothing), reduction, std::move(total));
  }

  SampleLosses of_each_sample(std::int64_t ignore_index, double smoothing) const {
    const AnyTensor counts = map(Fn::ne, target_, ignore_index);
    const AnyTensor weights = sample_weights(counts);
    return {cross_entropies(ignore_index, counts, weights, smoothing), weights};
  }

  AnyTensor of_log_probabilities(std::int64_t ignore_index, Reduction reduction) const {
    const AnyTensor counts = map(Fn::ne, target_, ignore_index);
    const AnyTensor weights = sample_weights(counts);
    return finish(where(counts, -widen(at_targets(input_, counts)) * weights, 0), reduction,
                  total_weight_for(reduction, weights));
  }

 private:
  AnyTensor cross_entropies(std::int64_t ignore_index, const AnyTensor& counts, const AnyTensor& weights,
                            double smoothing) const {
    AnyTensor losses = run(ops::CrossEntropy{ignore_index}, input_, target_);
    if (weight_.defined()) losses = std::move(losses) * weights;
    if (smoothing == 0) return losses;
    const AnyTensor uniform = reduce(ops::Reduce::Kind::mean, weighted_surprisal(), 1, true);
    return std::move(losses) * (1 - smoothing) + where(counts, uniform, 0) * smoothing;
  }

  /// The negative log-probabilities, times the class weights if there are any.
  AnyTensor weighted_surprisal() const {
    AnyTensor surprisal = -softmax(widen(input_), 1, /*log=*/true);
    return weight_.defined() ? std::move(surprisal) * weight_ : surprisal;
  }

  AnyTensor at_targets(AnyTensor per_class, const AnyTensor& counts) const {
    return run(ops::Gather{1, op_}, expand(std::move(per_class), input_.shape()), where(counts, target_, 0));
  }

  AnyTensor sample_weights(const AnyTensor& counts) const {
    return weight_.defined() ? where(counts, at_targets(weight_, counts), 0) : counts;
  }

  /// The losses are [N, 1, ...].
  AnyTensor finish(AnyTensor losses, Reduction reduction, AnyTensor total_weight) const {
    losses = reduce_losses(op_, std::move(losses), reduction, std::move(total_weight));
    if (reduction == Reduction::none)
      losses = squeeze(std::move(losses), spec_.shape.rank() == 1 ? Axes{0, 1} : Axes{1});
    // Under autocast only the loss is widened: a copy of the logits in f32 would give the same numbers.
    return cast(std::move(losses), autocast_mode ? compute_type(spec_.dtype) : spec_.dtype);
  }

  std::string_view op_;
  TensorSpec spec_;
  AnyTensor input_;
  AnyTensor target_;
  AnyTensor weight_;
};

void check_smoothing(std::string_view op, double smoothing) {
  if (!(smoothing >= 0 && smoothing <= 1))
    fail("{}: expected label smoothing from 0 to 1, got {}", op, smoothing);
}

}  // namespace

SampleLosses sample_cross_entropies(std::string_view op, AnyTensor logits, AnyTensor target, AnyTensor weight,
                                    std::int64_t ignore_index, double label_smoothing) {
  check_smoothing(op, label_smoothing);
  return ClassLoss(op, "logits", false, std::move(logits), std::move(target), std::move(weight))
      .of_each_sample(ignore_index, label_smoothing);
}

AnyTensor softmax(AnyTensor x, std::int64_t dim, bool log) {
  const ops::Softmax op{wrap_axis(log ? "log_softmax" : "softmax", dim, x.shape()), log};
  return run(op, std::move(x));
}

AnyTensor cross_entropy(AnyTensor logits, AnyTensor target, AnyTensor weight, std::int64_t ignore_index,
                        Reduction reduction, double label_smoothing) {
  check_smoothing("cross_entropy", label_smoothing);
  const ClassLoss loss("cross_entropy", "logits", true, std::move(logits), std::move(target),
                       std::move(weight));
  return loss.is_soft() ? loss.of_probabilities(reduction, label_smoothing)
                        : loss.of_logits(ignore_index, reduction, label_smoothing);
}

AnyTensor nll_loss(AnyTensor input, AnyTensor target, AnyTensor weight, std::int64_t ignore_index,
                   Reduction reduction) {
  return ClassLoss("nll_loss", "log-probabilities", false, std::move(input), std::move(target),
                   std::move(weight))
      .of_log_probabilities(ignore_index, reduction);
}

}  // namespace kiln::detail
