#include "kiln/autodiff/custom_gradient.hpp"

#include <algorithm>
#include <memory>
#include <mutex>

#include "autodiff/modes.hpp"
#include "autodiff/step.hpp"
#include "core/fail.hpp"
#include "core/fork.hpp"
#include "core/scoped_value.hpp"
#include "ops/encoded.hpp"

namespace kiln::detail::autodiff {
namespace {

class CustomNode final : public Node {
 public:
  CustomNode(Executor& executor, const AnyTensors& inputs, CustomRule rule)
      : Node(edges_of(inputs)), executor_(executor), rule_(std::make_shared<CustomRule>(std::move(rule))) {
    for (const AnyTensor& input : inputs) expected_.push_back({input.spec(), &input.executor()});
  }

  AnyTensors backward(Step& step) override {
    AnyTensor given = std::move(step.gradients[0]);
    // Always make a new variable: a gradient computed after this node would fail `RuleScope::check`.
    given = step.is_recorded ? make_variable(executor_, variable_of(given).value, variable_of(given).edge)
                             : make_variable(executor_, std::move(given));
    const RuleScope scope{sequence(), step.start};
    const ScopedValue<const RuleScope*> in_rule(rule_scope, &scope);
    AnyTensors gradients = (*take_rule(step.retains_graph))(std::move(given));
    if (gradients.size() != expected_.size()) {
      fail("custom_gradient: expected the rule to return a gradient for each of {} inputs, got {}",
           expected_.size(), gradients.size());
    }
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      AnyTensor& gradient = gradients[i];
      if (!step.wanted[i] || !gradient.defined()) continue;
      scope.check(variable_of(gradient));
      const auto& [spec, executor] = expected_[i];
      if (gradient.shape() != spec.shape || &gradient.executor() != executor) {
        fail("custom_gradient: expected a gradient of shape {} on {} for input {}, got {} on {}", spec.shape,
             executor->name(), i, gradient.shape(), gradient.executor().name());
      }
      gradient = cast(step.is_recorded ? gradient : variable_of(gradient).value, spec.dtype);
    }
    return gradients;
  }

 private:
  struct Input {
    TensorSpec spec;
    Executor* executor;
  };

  static Edges edges_of(const AnyTensors& inputs) {
    Edges edges;
    for (const AnyTensor& input : inputs) edges.push_back(variable_of(input).edge);
    return edges;
  }

  /// The rule's captures are this node's saved tensors, so the rule is released unless the graph is retained.
  std::shared_ptr<CustomRule> take_rule(bool retain) {
    const std::scoped_lock lock(mutex_);
    if (!rule_) refuse_freed("custom_gradient");
    return retain ? rule_ : std::move(rule_);
  }

  Executor& executor_;
  SmallVector<Input, 2> expected_;
  Mutex mutex_;
  std::shared_ptr<CustomRule> rule_;
};

}  // namespace

void RuleScope::check(const Variable& read) const {
  // A rank-0 i64 is exempt, since the random stream's offset is one and a rule may draw random numbers.
  const bool is_counter = read.dtype() == DType::i64 && read.shape().rank() == 0;
  if (read.time <= node_time || read.time > pass_time || is_counter) return;
  fail(
      "custom_gradient: the rule reads a tensor of shape {} that was computed after the call, so a variable "
      "or a "
      "cell that it refers to has changed since; capture the tensor by value, or pass it after the rule",
      read.shape());
}

AnyTensor custom_gradient(const AnyTensor& value, const AnyTensors& inputs, CustomRule rule) {
  if (!is_floating(value.dtype()))
    fail("custom_gradient: only floating tensors have gradients, got {}", value.dtype());
  AnyTensors all = inputs;
  all.push_back(value);
  if (const Encoded* const highest = Encoded::highest_among(all);
      highest != nullptr && highest->level() != Encoded::quantized_level)
    return highest->with_gradient_rule(value, inputs, rule);
  if (std::ranges::none_of(inputs, &Graph::is_tracked) || !is_grad_enabled()) return Graph::detach(value);
  return make_variable(value.executor(), variable_of(value).value,
                       {Ref<CustomNode>::make(value.executor(), inputs, std::move(rule))});
}

}  // namespace kiln::detail::autodiff
