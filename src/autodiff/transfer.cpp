#include "kiln/autodiff/transfer.hpp"

#include "autodiff/step.hpp"
#include "core/fail.hpp"
#include "ops/encoded.hpp"

namespace kiln::detail::autodiff {
namespace {

AnyTensor checked_copy(Copy copy, const AnyTensor& tensor, Executor& target) {
  AnyTensor result = copy(tensor, target);
  if (result.spec() != tensor.spec() || &result.executor() != &target) {
    fail("to_backend: expected the adapter to return {} {} on {}, got {} {} on {}", tensor.dtype(),
         tensor.shape(), target.name(), result.dtype(), result.shape(), result.executor().name());
  }
  return result;
}

class TransferNode final : public Node {
 public:
  TransferNode(const AnyTensor& source, Copy there, Copy back)
      : Node({variable_of(source).edge}), source_(source.executor()), there_(there), back_(back) {}

  AnyTensors backward(Step& step) override {
    const AnyTensor& gradient = step.gradients[0];
    return AnyTensors::of(step.is_recorded ? transfer(gradient, true, {&source_, true}, back_, there_)
                                           : checked_copy(back_, gradient, *source_.below()));
  }

 private:
  Executor& source_;
  Copy there_;
  Copy back_;
};

}  // namespace

AnyTensor transfer(const AnyTensor& source, bool is_differentiable, const Terminal& target, Copy forward,
                   Copy backward) {
  if (source.is_encoded()) {
    return Encoded::of(source).with_each_part(
        [&](const AnyTensor& part) { return transfer(part, is_differentiable, target, forward, backward); });
  }
  const bool is_recorded = is_differentiable && Graph::is_tracked(source) && is_grad_enabled();
  if (is_recorded && !target.is_differentiable) {
    fail(
        "to_backend: the tensor is tracked, but the backend on {} has no Autodiff for its gradient; detach "
        "it",
        target.executor->name());
  }
  AnyTensor value = checked_copy(forward, is_differentiable ? variable_of(source).value : source,
                                 target.is_differentiable ? *target.executor->below() : *target.executor);
  if (!target.is_differentiable) return value;
  Edge origin;
  if (is_recorded) origin.node = Ref<TransferNode>::make(source, forward, backward);
  return make_variable(*target.executor, std::move(value), std::move(origin));
}

AnyTensor Graph::transfer(const AnyTensor& source, Executor& target) {
  return autodiff::transfer(source, true, {&target, true}, &detail::transfer, &detail::transfer);
}

}  // namespace kiln::detail::autodiff
