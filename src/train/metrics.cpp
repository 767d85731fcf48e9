#include "kiln/train/metrics.hpp"

#include "core/fail.hpp"
#include "kiln/autodiff/no_grad.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {

AnyTensor accuracy(AnyTensor logits, AnyTensor targets, std::int64_t ignore_index) {
  const NoGrad no_grad;
  const Shape given = logits.shape();
  if (given.rank() == 0) fail("accuracy: expected logits of shape [N, C, ...], got {}", given);
  if (given.rank() == 1) logits = unsqueeze(std::move(logits), 1);
  const Shape shape = logits.shape();
  const bool is_binary = shape[1] == 1;
  const auto likeliest = [](AnyTensor scores) {
    return reduce(ops::Reduce::Kind::argmax, std::move(scores), 1, /*keepdim=*/true);
  };

  if (targets.shape() == drop_axis(shape, 1)) {
    targets = unsqueeze(std::move(targets), 1);
  } else if (!is_binary && targets.shape() == shape && is_floating(targets.dtype())) {
    targets = likeliest(std::move(targets));
  } else if (targets.shape() != with_size(shape, 1, 1)) {
    fail(
        "accuracy: logits of shape {} have their classes on axis 1, and need targets of shape {} or floating "
        "probabilities of their own shape, got {} of shape {}",
        given, drop_axis(shape, 1), targets.dtype(), targets.shape());
  }
  if (is_floating(targets.dtype())) targets = map(Fn::round, std::move(targets));
  targets = cast(std::move(targets), DType::i64);

  const AnyTensor counts = map(Fn::ge, targets, 0) * map(Fn::ne, targets, ignore_index);
  // The gather exists to report a target that is out of range.
  const Shape with_classes = with_size(shape, 1, is_binary ? 2 : shape[1]);
  const AnyTensor classes =
      reshape(iota(logits.executor(), with_classes[1]), line_shape(shape.rank(), 1, with_classes[1]));
  targets = run(ops::Gather{1, "accuracy"}, expand(classes, with_classes), where(counts, targets, 0));

  const AnyTensor predicted = is_binary ? cast(map(Fn::gt, logits, 0), DType::i64) : likeliest(logits);
  return sum(cast(equal(predicted, targets) * counts, DType::f32)) / sum(cast(counts, DType::f32));
}

}  // namespace kiln::detail
